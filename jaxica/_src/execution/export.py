"""Let `jax.export` serialize functions that take or return the library's pytrees."""

import json

from jax import export


def exportable(*kinds: type) -> None:
    """Each is a named tuple, or a registered dataclass whose static fields are JSON values."""
    for kind in kinds:
        name = f"jaxica.{kind.__name__}"
        if issubclass(kind, tuple):
            export.register_namedtuple_serialization(kind, serialized_name=name)
        else:
            export.register_pytree_node_serialization(
                kind,
                serialized_name=name,
                serialize_auxdata=lambda static: json.dumps(static).encode(),
                deserialize_auxdata=lambda text: tuple(
                    tuple(x) if isinstance(x, list) else x for x in json.loads(text)
                ),
            )
