# One image for Airflow and Spark, so that the driver and the executors have the same Python, Spark and packline.
FROM python:3.11-slim-bookworm

RUN apt-get update \
    && apt-get install -y --no-install-recommends curl openjdk-17-jre-headless procps \
    && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml README.md requirements/dev.txt /opt/packline/
COPY src /opt/packline/src
RUN pip install --no-cache-dir -c /opt/packline/dev.txt "/opt/packline[airflow,spark,s3,images,language,redact]" psycopg2-binary asyncpg

# Spark needs its user to have a name.
ARG UID=1000
RUN useradd --non-unique --uid "$UID" --create-home packline
USER packline
WORKDIR /home/packline
