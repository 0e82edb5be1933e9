# Airflow on Postgres, with a Spark cluster: `make .env && docker compose up --build`. See docs/compose.md.
name: packline

x-packline: &packline
  build:
    context: .
    args:
      UID: ${PACKLINE_UID:?run `make .env` first}
  init: true
  restart: unless-stopped
  volumes:
    - .:/shared # recipes, data, the store, outputs and logs, at one path for every service

x-healthcheck: &healthcheck
  interval: 30s
  timeout: 30s
  retries: 5
  start_period: 2m

x-airflow: &airflow
  <<: *packline
  depends_on:
    init: {condition: service_completed_successfully}
  environment: &airflow-environment
    AIRFLOW_HOME: /shared/.airflow/compose
    AIRFLOW__API__SECRET_KEY: ${API_SECRET_KEY:?run `make .env` first}
    AIRFLOW__API_AUTH__JWT_SECRET: ${JWT_SECRET:?run `make .env` first}
    AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION: "False"
    AIRFLOW__CORE__DAGS_FOLDER: /shared/dags
    AIRFLOW__CORE__EXECUTION_API_SERVER_URL: http://api-server:8080/execution/
    AIRFLOW__CORE__FERNET_KEY: ${FERNET_KEY:?run `make .env` first}
    AIRFLOW__CORE__LOAD_EXAMPLES: "False"
    AIRFLOW__CORE__PARALLELISM: "4"
    AIRFLOW__CORE__PLUGINS_FOLDER: /shared/plugins
    AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE: /shared/.airflow/compose/passwords.json
    AIRFLOW__DATABASE__SQL_ALCHEMY_CONN: postgresql+psycopg2://airflow:${POSTGRES_PASSWORD:?run `make .env` first}@postgres:5432/airflow
    AIRFLOW__WORKERS__EXECUTION_API_TIMEOUT: "60" # on a busy machine, five seconds would fail tasks
    # Tasks run under the scheduler, so that is where executors find their driver.
    AIRFLOW_CONN_SPARK_CLUSTER: >-
      {"conn_type": "spark", "host": "spark-master", "port": 7077, "extra": {"spark.driver.host": "scheduler"}}
    PACKLINE_SPARK_CONN_ID: spark_cluster

services:
  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: airflow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run `make .env` first}
      POSTGRES_DB: airflow
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      <<: *healthcheck
      test: [CMD, pg_isready, --host, localhost, --port, "5432", --username, airflow]

  init:
    <<: *airflow
    restart: "no"
    depends_on:
      postgres: {condition: service_healthy}
    environment:
      <<: *airflow-environment
      ADMIN_PASSWORD: ${ADMIN_PASSWORD:?run `make .env` first}
    command:
      - sh
      - -ec
      - |
        umask 077
        airflow db migrate
        python -c 'import json, os; print(json.dumps({"admin": os.environ["ADMIN_PASSWORD"]}))' \
          > "$$AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE"

  api-server:
    <<: *airflow
    command: [airflow, api-server, --host, 0.0.0.0, --port, "8080"]
    ports:
      - 127.0.0.1:8080:8080
    healthcheck:
      <<: *healthcheck
      test: [CMD, curl, --fail, --silent, "http://localhost:8080/api/v2/monitor/health"]

  dag-processor:
    <<: *airflow
    command: [airflow, dag-processor]
    healthcheck:
      <<: *healthcheck
      test: [CMD, airflow, jobs, check, --job-type, DagProcessorJob, --local]

  scheduler:
    <<: *airflow
    depends_on:
      api-server: {condition: service_healthy}
      spark-worker: {condition: service_healthy}
    environment:
      <<: *airflow-environment
      HF_TOKEN: ${HF_TOKEN:-} # for a gated model's tokenizer. Only export reads the hub, and it runs here
    command: [airflow, scheduler, --skip-serve-logs] # the API server reads the logs from /shared
    healthcheck:
      <<: *healthcheck
      test: [CMD, airflow, jobs, check, --job-type, SchedulerJob, --local]

  spark-master:
    <<: *packline
    environment:
      SPARK_MASTER_OPTS: -Dspark.master.rest.enabled=false
    command: spark-class org.apache.spark.deploy.master.Master --host spark-master --port 7077 --webui-port 8081
    ports:
      - 127.0.0.1:8081:8081
    healthcheck:
      <<: *healthcheck
      test: [CMD, curl, --fail, --silent, "http://localhost:8081/json/"]

  spark-worker:
    <<: *packline
    depends_on:
      spark-master: {condition: service_healthy}
    deploy:
      replicas: ${SPARK_WORKERS:-2}
    command: >-
      spark-class org.apache.spark.deploy.worker.Worker --cores ${SPARK_WORKER_CORES:-1} --memory 2g
      --work-dir work --webui-port 8082 spark://spark-master:7077
    healthcheck:
      <<: *healthcheck
      test: [CMD, curl, --fail, --silent, "http://localhost:8082/json/"]

volumes:
  database:
