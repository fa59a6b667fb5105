"""Tests of sizes in transformers that only save work, and the outcome of each that serves every size."""

GENERAL_OUTCOMES = {
    # A single token
    "if conv_state is not None and seq_len == 1 and": False,
    "if has_previous_state and seq_len == 1:": False,
    "if input_shape[-1] > 1:": True,
    "if inputs_embeds.shape[1] == 1:": False,
    # Padding by nothing
    "if (padding_length := kv_length + kv_offset - block_sequence_ids.shape[-1]) > 0:": True,
    "if indices.shape[-1] < budget:": True,
    "if capacity > compressed.shape[1]:": True,
    "was_padded = pad_values[3] > 0 or": True,
    "should_pad = (height % 2 == 1) or": True,
    # Resizing to the same size. What is asked is whether two sizes are equal.
    "if hidden_state.shape != residual.shape:": False,
}
# Where the delta rule is replaced, the side for a single token takes any number.
WITH_DELTA_RULE = {"if recurrent_state is not None and seq_len == 1:": True}
