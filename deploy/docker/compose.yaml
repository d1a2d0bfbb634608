# A collector on Postgres, with this machine as its first host.
#   export POSTGRES_PASSWORD=$(openssl rand -hex 16) PATCHWATCH_TOKEN=$(openssl rand -hex 16)
#   docker compose -f deploy/docker/compose.yaml up --detach
name: patchwatch

services:
  postgres:
    image: postgres:15
    restart: unless-stopped
    shm_size: 256mb
    environment:
      POSTGRES_USER: patchwatch
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it to letters and digits}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, patchwatch]
      interval: 2s
      retries: 60

  collector:
    image: patchwatch:0.3.0
    build: { context: ../.., dockerfile: deploy/docker/Dockerfile, target: collector }
    restart: unless-stopped
    depends_on:
      postgres: { condition: service_healthy }
    environment:
      PATCHWATCH_DATABASE_URL: postgres://patchwatch:${POSTGRES_PASSWORD}@postgres/patchwatch
      PATCHWATCH_ADMIN_TOKEN: ${PATCHWATCH_TOKEN:?set it to the admin token of your choice}
    # Agents on other machines need 7741:7741.
    ports: ["127.0.0.1:7741:7741"]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    mem_limit: 1g

  agent:
    image: patchwatch-agent:0.3.0
    build: { context: ../.., dockerfile: deploy/docker/Dockerfile, target: agent }
    restart: unless-stopped
    environment:
      PATCHWATCH_TOKEN: ${PATCHWATCH_TOKEN}
    # It measures the host, so it shares the host's view.
    cgroup: host
    network_mode: host
    pid: host
    uts: host
    cap_drop: [ALL]
    cap_add: [BPF, PERFMON, NET_ADMIN, SYSLOG]
    devices: ["/dev/kmsg:/dev/kmsg:r"]
    security_opt: ["no-new-privileges:true"]
    read_only: true
    mem_limit: 128m
    volumes:
      - agent:/var/lib/patchwatch-agent

volumes:
  agent:
  postgres:
