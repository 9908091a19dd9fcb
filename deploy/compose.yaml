# Three servers and any number of nodes. `deploy/compose up` builds the image, starts these and waits for them.
# Server 1 founds the cluster. The others, and the nodes, join with tokens that the servers keep fresh in two volumes.

x-machine: &machine
  image: ${KELPIE_IMAGE:-localhost/kelpie:kelpie}
  # Otherwise exited shims stay as zombies.
  init: true

x-server: &server
  <<: *machine
  command: [server]
  # For routes to the pods, and for partitions in `kelpie chaos`.
  cap_add: [NET_ADMIN]
  # Each is passed on if it is set.
  environment:
    - KELPIE_ALLOW_PRIVILEGED
    - KELPIE_CERTIFICATE_LIFETIME
    - KELPIE_EVICTION_DELAY
    - KELPIE_LOG_FORMAT
    - KELPIE_LOG_LEVEL
    - KELPIE_NODE_GRACE
    - KELPIE_POD_RANGE
    - KELPIE_QUOTA_BYTES

services:
  # The addresses are fixed, so that the kubeconfig stays true and the servers find each other after any outage.
  server-1:
    <<: *server
    hostname: server-1
    volumes: ["server-1:/var/lib/kelpie", "server-token:/tokens/server", "agent-token:/tokens/agent"]
    networks: {default: {ipv4_address: "${KELPIE_SUBNET:-10.213.0}.11"}}
  server-2:
    <<: *server
    hostname: server-2
    volumes: ["server-2:/var/lib/kelpie", "server-token:/tokens/server", "agent-token:/tokens/agent"]
    networks: {default: {ipv4_address: "${KELPIE_SUBNET:-10.213.0}.12"}}
  server-3:
    <<: *server
    hostname: server-3
    volumes: ["server-3:/var/lib/kelpie", "server-token:/tokens/server", "agent-token:/tokens/agent"]
    networks: {default: {ipv4_address: "${KELPIE_SUBNET:-10.213.0}.13"}}

  node:
    <<: *machine
    command: [node]
    deploy: {replicas: 3}
    environment: [KELPIE_LOG_FORMAT, KELPIE_LOG_LEVEL]
    # What containerd needs. `privileged` fails on hosts whose root lacks SYS_RESOURCE.
    cap_add: [ALL]
    cap_drop: [SYS_RESOURCE]
    security_opt: [seccomp=unconfined, apparmor=unconfined]
    device_cgroup_rules: ["a *:* rwm"]
    tmpfs: ["/run:exec"]
    # Replicas cannot have a named volume each, so each takes a folder of this one.
    volumes: ["nodes:/nodes", "agent-token:/tokens/agent:ro"]

networks:
  default:
    ipam:
      config:
        # Nodes come from the upper half, so none takes the address of a server that is down.
        - subnet: ${KELPIE_SUBNET:-10.213.0}.0/24
          gateway: ${KELPIE_SUBNET:-10.213.0}.1
          ip_range: ${KELPIE_SUBNET:-10.213.0}.128/25

volumes:
  server-1:
  server-2:
  server-3:
  nodes:
  server-token:
  agent-token:
