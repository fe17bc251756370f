import jax
import pytest


@pytest.fixture
def compilations():
    """This list grows by an entry for each program that is lowered to be compiled."""
    events = []

    def listen(event, seconds, **keywords):
        if event.endswith("jaxpr_to_mlir_module_duration"):
            events.append(keywords)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield events
    jax.monitoring.unregister_event_duration_listener(listen)
