# Stands in for the redis image where none can be pulled.
ARG BASE=python:3.13-slim
FROM $BASE
RUN apt-get update -qq && apt-get install -y -qq --no-install-recommends redis-server \
    && apt-get clean && rm -rf /var/lib/apt/lists/*
