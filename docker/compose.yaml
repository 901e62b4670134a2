# A Ray head, a worker, and MLflow on PostgreSQL, on one machine. Only MLflow's port is published, on loopback.
#   export RAY_AUTH_TOKEN=$(openssl rand -hex 32) POSTGRES_PASSWORD=$(openssl rand -hex 16)
#   PROJECT=$PWD docker compose -f docker/compose.yaml up --detach --build
#   docker compose -f docker/compose.yaml exec head orch run matrices/mann.yaml
x-node: &node
  image: orch-node
  pull_policy: never
  init: true
  shm_size: 4gb

services:
  head:
    <<: *node
    # Only one service builds the image: builds that end at once with the same tag fail.
    build:
      context: ..
      dockerfile: docker/node.Dockerfile
    command: [orch, node, start, --head, --name, head, --cpus, "0"]
    environment:
      RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?set it to a long random text}
      RAY_ADDRESS: head:6379
      MLFLOW_TRACKING_URI: http://mlflow:5000
      ORCH_HOME: /artifacts/sweeps
    volumes:
      - ${PROJECT:-..}:/work:ro
      - artifacts:/artifacts
    healthcheck:
      test: [CMD, python, -c, "import socket; socket.create_connection(('head', 6379))"]
      interval: 5s
      retries: 20

  worker:
    <<: *node
    command: [orch, node, start, --address, "head:6379"]
    environment:
      RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?set it to a long random text}
    volumes:
      - cache:/home/orch/.cache
    depends_on:
      head: {condition: service_healthy}
    # For this machine's NVIDIA GPUs:
    # deploy: {resources: {reservations: {devices: [{driver: nvidia, count: all, capabilities: [gpu]}]}}}

  mlflow:
    <<: *node
    command:
      - mlflow
      - server
      - --host=0.0.0.0
      - --allowed-hosts=mlflow:5000,localhost:5000,127.0.0.1:5000
      - --backend-store-uri=postgresql://mlflow@postgres/mlflow
      - --artifacts-destination=/artifacts/mlflow
    environment:
      PGPASSWORD: ${POSTGRES_PASSWORD:?set it to a long random text}
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
    ports: ["127.0.0.1:5000:5000"]
    volumes:
      - artifacts:/artifacts
    depends_on:
      postgres: {condition: service_healthy}

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: mlflow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it to a long random text}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --username=mlflow, --host=127.0.0.1]
      interval: 5s
      retries: 20

volumes:
  artifacts: {}
  cache: {}
  database: {}
