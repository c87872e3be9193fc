# Runyard on one host. Its variables are in deploy/compose.env.example, and docs/operations.md
# says how to use it.
name: runyard

x-environment: &environment
  RUNYARD_DATABASE_URL: postgresql://runyard:${POSTGRES_PASSWORD:?}@postgres:5432/runyard
  RUNYARD_REDIS_URL: redis://:${REDIS_PASSWORD:?}@redis:6379/0

x-runyard: &runyard
  build: .
  environment: *environment
  # It passes a signal to Runyard alone, and not to its runs, which would take it as a cancel.
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  depends_on:
    migrate: {condition: service_completed_successfully}
    postgres: {condition: service_healthy}
    redis: {condition: service_healthy}

x-health: &health
  interval: 10s
  timeout: 10s
  start_period: 60s

x-worker: &worker
  <<: *runyard
  volumes: ["${FLOWS:-./deploy/flows}:/flows:ro"]
  # SIGTERM drains a worker. What is still running after this long is killed.
  stop_grace_period: ${DRAIN_TIME:-1h}
  healthcheck:
    <<: *health
    test: [CMD, runyard, health]

services:
  postgres:
    image: postgres:18
    user: postgres
    command: [postgres, -p, "5432", -c, max_connections=300]
    environment:
      POSTGRES_USER: runyard
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
    volumes: ["postgres:/var/lib/postgresql"]
    shm_size: 256mb
    restart: unless-stopped
    stop_grace_period: 1m
    healthcheck:
      <<: *health
      # Over TCP, on which the image's server does not listen until it has been set up.
      test: [CMD, pg_isready, -h, 127.0.0.1, -p, "5432", -U, runyard]

  redis:
    image: redis:8
    user: redis
    # It saves nothing, since Postgres is the record. The password stays off its command line.
    command:
      - sh
      - -c
      - |
        exec redis-server - <<END
        bind 0.0.0.0
        port 6379
        save ""
        requirepass $$REDISCLI_AUTH
        END
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?}
    restart: unless-stopped
    healthcheck:
      <<: *health
      test: [CMD-SHELL, "redis-cli -p 6379 ping | grep -q PONG"]

  migrate:
    <<: *runyard
    command: [runyard, migrate]
    restart: "no"
    depends_on:
      postgres: {condition: service_healthy}
      redis: {condition: service_healthy}

  scheduler:
    <<: *worker
    command: [runyard, scheduler, -A, flows]

  # Each is a machine, named after its container's host name.
  agent:
    <<: *worker
    command: [runyard, agent, -A, flows, --group, "${AGENT_GROUP:-default}", --slots, "${AGENT_SLOTS:-4}"]
    deploy:
      replicas: ${AGENTS:-2}

  web:
    <<: *runyard
    command: [runyard, web, --host, 0.0.0.0, --port, "8000"]
    ports: ["127.0.0.1:${WEB_PORT:-8000}:8000"]
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/healthz')"]

  flower:
    <<: *runyard
    command: [runyard, flower, --host, 0.0.0.0, --port, "5555"]
    environment:
      <<: *environment
      RUNYARD_FLOWER_PASSWORD: ${FLOWER_PASSWORD:?}
    ports: ["127.0.0.1:${FLOWER_PORT:-5555}:5555"]
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:5555/healthcheck')"]

volumes:
  postgres:
