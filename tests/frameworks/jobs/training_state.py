"""What salvaged_training.py shares with the reader of its files."""

VOCABULARY = 1001


def local(tensor):
    if isinstance(tensor, dict):
        return tensor["local"]
    return tensor.to_local() if hasattr(tensor, "to_local") else tensor


def all_tensors(state):
    """The weights and the optimizer's state, by name."""
    slots = state["optimizer"]["state"]
    return {**state["model"], **{f"{index}.{name}": it for index in slots for name, it in slots[index].items()}}
