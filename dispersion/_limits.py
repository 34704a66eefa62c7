"""The largest magnitudes that the library accepts. Compiled code embeds them."""

MAX_CURVE_MAGNITUDE = (
    1e290  # in a curve; more curves than fit in memory can be added without overflow
)
MAX_INPUT_MAGNITUDE = 1e280  # from a user: in an instance, or as a result
