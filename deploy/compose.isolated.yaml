# Added by `deploy/compose up --isolated`: no machine has a route beyond the cluster's network, or a name server.
# An `internal` network would not do, since Docker then drops the packets of pods between nodes.

x-isolated: &isolated
  dns: [127.0.0.1]
  environment: [NO_ROUTE_OUT=true, KELPIE_NO_DNS_FORWARDING=true]

services:
  server-1: *isolated
  server-2: *isolated
  server-3: *isolated
  node: *isolated
