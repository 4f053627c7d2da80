BEGIN TRANSACTION;
CREATE TABLE changes (
    id TEXT PRIMARY KEY, fleet TEXT, time INTEGER, who TEXT, key TEXT, kind TEXT, summary TEXT,
    status TEXT, plan TEXT);
INSERT INTO "changes" VALUES('51102e523523','default',1798276665,'operator@host','ed25519:ujblqnyifPvSm8P+DfUhLb5q5K5mJ7MPoHha5AYkuQo=','rollout','deploy m df8bbb5ebfb5','done','{"waves": [100.0], "max_failures": 0.05, "timeout_s": 1800.0, "profile": null, "online": 2, "wave": 2, "revision": 1798276676949, "passed": true, "release": {"id": "51102e523523", "name": "m", "model": {"sha256": "df8bbb5ebfb52d5b025a5f1d124dbeb9c0287b2a2619c2b3025454831dd39034", "bytes": 81536, "suffix": ".tflite"}, "data": {"sha256": "0940621d545fa839fb94854e3a9102a65e345e214d0772be285b37f20edee1d6", "bytes": 55552, "suffix": ".npz"}, "gates": {"min_quality": 0.5, "max_latency_ms": null, "max_slowdown": null}}}');
INSERT INTO "changes" VALUES('1e8fa21b4f0a','default',1798276690,'operator@host','ed25519:ujblqnyifPvSm8P+DfUhLb5q5K5mJ7MPoHha5AYkuQo=','rollout','deploy m def467bd891d','done','{"waves": [100.0], "max_failures": 0.05, "timeout_s": 1800.0, "profile": null, "online": 2, "wave": 2, "revision": 1798276704465, "passed": true, "release": {"id": "1e8fa21b4f0a", "name": "m", "model": {"sha256": "def467bd891da5b9febcc54306ef215ab885a6704f6eb0a3fa0fe3630ac06e37", "bytes": 81536, "suffix": ".tflite"}, "data": {"sha256": "0940621d545fa839fb94854e3a9102a65e345e214d0772be285b37f20edee1d6", "bytes": 55552, "suffix": ".npz"}, "gates": {"min_quality": 0.5, "max_latency_ms": null, "max_slowdown": null}}}');
INSERT INTO "changes" VALUES('678756a953f9','default',1798276716,'operator@host','ed25519:ujblqnyifPvSm8P+DfUhLb5q5K5mJ7MPoHha5AYkuQo=','command','pin m int8','done','{"command": "pin", "arguments": ["m", "int8"], "counter": 1798276715415, "timeout_s": 20.0, "epochs": {}}');
INSERT INTO "changes" VALUES('b9795a8bb60a','default',1798276727,'operator@host','ed25519:ujblqnyifPvSm8P+DfUhLb5q5K5mJ7MPoHha5AYkuQo=','command','rollback m','done','{"command": "rollback", "arguments": ["m"], "counter": 1798276726738, "timeout_s": 20.0, "epochs": {}}');
CREATE TABLE counter (only INTEGER PRIMARY KEY, value INTEGER NOT NULL);
INSERT INTO "counter" VALUES(1,1798276726738);
CREATE TABLE outcomes (
    change TEXT, device TEXT, outcome TEXT, PRIMARY KEY (change, device)) WITHOUT ROWID;
INSERT INTO "outcomes" VALUES('1e8fa21b4f0a','new','{"status": "live", "wave": 1, "message": "", "quality": 0.9995, "latency_ms": 0.0067, "quality_basis": "agreement"}');
INSERT INTO "outcomes" VALUES('1e8fa21b4f0a','old','{"status": "live", "wave": 1, "message": "", "quality": 0.9995, "latency_ms": 0.0121, "quality_basis": "agreement"}');
INSERT INTO "outcomes" VALUES('51102e523523','new','{"status": "live", "wave": 1, "message": "", "quality": 1.0, "latency_ms": 0.0098, "quality_basis": "agreement"}');
INSERT INTO "outcomes" VALUES('51102e523523','old','{"status": "live", "wave": 1, "message": "", "quality": 1.0, "latency_ms": 0.0124, "quality_basis": "agreement"}');
INSERT INTO "outcomes" VALUES('678756a953f9','new','{"status": "done"}');
INSERT INTO "outcomes" VALUES('678756a953f9','old','{"status": "done"}');
INSERT INTO "outcomes" VALUES('b9795a8bb60a','new','{"status": "done"}');
INSERT INTO "outcomes" VALUES('b9795a8bb60a','old','{"status": "done"}');
COMMIT;
PRAGMA user_version = 1;
