BEGIN TRANSACTION;
CREATE TABLE changes (
    id TEXT PRIMARY KEY, fleet TEXT, time INTEGER, who TEXT, key TEXT, kind TEXT, summary TEXT,
    status TEXT, plan TEXT);
INSERT INTO "changes" VALUES('4568fa5fc968','default',1798198934,'ada@laptop','ed25519:wltzci1WYgow3oio8HWKEVvv5JotLLPh0mjxEApYABY=','command','rotate-key','done','{"command": "probe", "arguments": [], "counter": 1798198933843, "timeout_s": 20.0, "epochs": {}}');
INSERT INTO "changes" VALUES('cd60b75eebff','default',1798198934,'ada@laptop','ed25519:wltzci1WYgow3oio8HWKEVvv5JotLLPh0mjxEApYABY=','command','pin meter int8','done','{"command": "pin", "arguments": ["meter", "int8"], "counter": 1798198934185, "timeout_s": 20.0, "epochs": {}}');
INSERT INTO "changes" VALUES('55b1e63ec2c2','default',1798198935,'ada@laptop','ed25519:wltzci1WYgow3oio8HWKEVvv5JotLLPh0mjxEApYABY=','rollout','deploy meter 547300f9dfb4','done','{"waves": [1, 10, 100], "max_failures": 0.05, "timeout_s": 1800.0, "profile": null, "online": 1, "wave": 4, "revision": 1798198934583, "passed": true, "release": {"id": "55b1e63ec2c2", "name": "meter", "model": {"sha256": "547300f9dfb4d1c6046b971d69b4d21a7d625a5f337f193c26f4125b49cdf10a", "bytes": 1045, "suffix": ".tflite"}, "data": null, "gates": {"min_quality": 0.95, "max_latency_ms": null, "max_slowdown": 2.0}}}');
CREATE TABLE counter (only INTEGER PRIMARY KEY, value INTEGER NOT NULL);
INSERT INTO "counter" VALUES(1,1798198934583);
CREATE TABLE outcomes (
    change TEXT, device TEXT, outcome TEXT, PRIMARY KEY (change, device)) WITHOUT ROWID;
INSERT INTO "outcomes" VALUES('4568fa5fc968','pi-1','{"status": "done", "output": {"cpu": {"cores": 4}}}');
INSERT INTO "outcomes" VALUES('55b1e63ec2c2','pi-1','{"status": "live", "wave": 1, "message": "", "quality": 0.99, "latency_ms": 5.0}');
INSERT INTO "outcomes" VALUES('cd60b75eebff','pi-1','{"status": "done"}');
COMMIT;
PRAGMA user_version = 1;
