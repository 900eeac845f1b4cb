"""How a request to Kafka may fail."""

from aiokafka import errors

REQUEST_TIMEOUT_SECONDS = 15

# The errors that any client may raise while the broker is unreachable.
TRANSIENT: tuple[type[Exception], ...] = (errors.KafkaError, OSError)
NOT_AUTHORIZED: tuple[type[Exception], ...] = (
    errors.TopicAuthorizationFailedError,
    errors.GroupAuthorizationFailedError,
    errors.TransactionalIdAuthorizationFailed,
    errors.ClusterAuthorizationFailedError,
)
