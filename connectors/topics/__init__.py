"""Our topics and their records, wherever they are kept. Kafka and SQLite each implement `store.TopicStore`."""
