"""Kafka: clients, topics, publishing and transactions."""
