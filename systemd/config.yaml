# edgeq's configuration. SIGHUP reloads it, and a bad edit keeps the old one.
version: 1
# Members of the store's group may report latency and keep inputs. Other users may only read models.
share_with_group: on
# profile: adaptive
# memory_budget: 512MB
# after_switch: [/usr/local/bin/reload-camera]
# models:
#   meter:
#     latency_budget: 50ms
#     keep_inputs: 128
# fleet:
#   broker: mqtts://broker.example.com:8883
