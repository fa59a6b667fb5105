"""The tensors that rules take and return."""

from converter.ops.complex import COMPLEX_PARTS, Complex, Tensor, as_complex, map_parts, real_part, type_of, zip_parts

__all__ = ["COMPLEX_PARTS", "Complex", "Tensor", "as_complex", "map_parts", "real_part", "type_of", "zip_parts"]
