from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class ElementType(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    DT_INVALID: _ClassVar[ElementType]
    DT_FLOAT: _ClassVar[ElementType]
    DT_DOUBLE: _ClassVar[ElementType]
    DT_INT32: _ClassVar[ElementType]
    DT_UINT8: _ClassVar[ElementType]
    DT_INT16: _ClassVar[ElementType]
    DT_INT8: _ClassVar[ElementType]
    DT_STRING: _ClassVar[ElementType]
    DT_COMPLEX64: _ClassVar[ElementType]
    DT_INT64: _ClassVar[ElementType]
    DT_BOOL: _ClassVar[ElementType]
    DT_QINT8: _ClassVar[ElementType]
    DT_QUINT8: _ClassVar[ElementType]
    DT_QINT32: _ClassVar[ElementType]
    DT_BFLOAT16: _ClassVar[ElementType]
    DT_QINT16: _ClassVar[ElementType]
    DT_QUINT16: _ClassVar[ElementType]
    DT_UINT16: _ClassVar[ElementType]
    DT_COMPLEX128: _ClassVar[ElementType]
    DT_HALF: _ClassVar[ElementType]
    DT_RESOURCE: _ClassVar[ElementType]
    DT_VARIANT: _ClassVar[ElementType]
    DT_UINT32: _ClassVar[ElementType]
    DT_UINT64: _ClassVar[ElementType]
    DT_FLOAT_REF: _ClassVar[ElementType]
    DT_DOUBLE_REF: _ClassVar[ElementType]
    DT_INT32_REF: _ClassVar[ElementType]
    DT_UINT8_REF: _ClassVar[ElementType]
    DT_INT16_REF: _ClassVar[ElementType]
    DT_INT8_REF: _ClassVar[ElementType]
    DT_STRING_REF: _ClassVar[ElementType]
    DT_COMPLEX64_REF: _ClassVar[ElementType]
    DT_INT64_REF: _ClassVar[ElementType]
    DT_BOOL_REF: _ClassVar[ElementType]
    DT_BFLOAT16_REF: _ClassVar[ElementType]
    DT_HALF_REF: _ClassVar[ElementType]
DT_INVALID: ElementType
DT_FLOAT: ElementType
DT_DOUBLE: ElementType
DT_INT32: ElementType
DT_UINT8: ElementType
DT_INT16: ElementType
DT_INT8: ElementType
DT_STRING: ElementType
DT_COMPLEX64: ElementType
DT_INT64: ElementType
DT_BOOL: ElementType
DT_QINT8: ElementType
DT_QUINT8: ElementType
DT_QINT32: ElementType
DT_BFLOAT16: ElementType
DT_QINT16: ElementType
DT_QUINT16: ElementType
DT_UINT16: ElementType
DT_COMPLEX128: ElementType
DT_HALF: ElementType
DT_RESOURCE: ElementType
DT_VARIANT: ElementType
DT_UINT32: ElementType
DT_UINT64: ElementType
DT_FLOAT_REF: ElementType
DT_DOUBLE_REF: ElementType
DT_INT32_REF: ElementType
DT_UINT8_REF: ElementType
DT_INT16_REF: ElementType
DT_INT8_REF: ElementType
DT_STRING_REF: ElementType
DT_COMPLEX64_REF: ElementType
DT_INT64_REF: ElementType
DT_BOOL_REF: ElementType
DT_BFLOAT16_REF: ElementType
DT_HALF_REF: ElementType

class Shape(_message.Message):
    __slots__ = ("dim", "unknown_rank")
    class Axis(_message.Message):
        __slots__ = ("size",)
        SIZE_FIELD_NUMBER: _ClassVar[int]
        size: int
        def __init__(self, size: _Optional[int] = ...) -> None: ...
    DIM_FIELD_NUMBER: _ClassVar[int]
    UNKNOWN_RANK_FIELD_NUMBER: _ClassVar[int]
    dim: _containers.RepeatedCompositeFieldContainer[Shape.Axis]
    unknown_rank: bool
    def __init__(self, dim: _Optional[_Iterable[_Union[Shape.Axis, _Mapping]]] = ..., unknown_rank: bool = ...) -> None: ...

class Tensor(_message.Message):
    __slots__ = ("dtype", "tensor_shape", "tensor_content", "float_val", "double_val", "int_val", "string_val", "scomplex_val", "int64_val", "bool_val", "dcomplex_val", "half_val", "uint32_val", "uint64_val", "content_offset", "content_length")
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    TENSOR_SHAPE_FIELD_NUMBER: _ClassVar[int]
    TENSOR_CONTENT_FIELD_NUMBER: _ClassVar[int]
    FLOAT_VAL_FIELD_NUMBER: _ClassVar[int]
    DOUBLE_VAL_FIELD_NUMBER: _ClassVar[int]
    INT_VAL_FIELD_NUMBER: _ClassVar[int]
    STRING_VAL_FIELD_NUMBER: _ClassVar[int]
    SCOMPLEX_VAL_FIELD_NUMBER: _ClassVar[int]
    INT64_VAL_FIELD_NUMBER: _ClassVar[int]
    BOOL_VAL_FIELD_NUMBER: _ClassVar[int]
    DCOMPLEX_VAL_FIELD_NUMBER: _ClassVar[int]
    HALF_VAL_FIELD_NUMBER: _ClassVar[int]
    UINT32_VAL_FIELD_NUMBER: _ClassVar[int]
    UINT64_VAL_FIELD_NUMBER: _ClassVar[int]
    CONTENT_OFFSET_FIELD_NUMBER: _ClassVar[int]
    CONTENT_LENGTH_FIELD_NUMBER: _ClassVar[int]
    dtype: ElementType
    tensor_shape: Shape
    tensor_content: bytes
    float_val: _containers.RepeatedScalarFieldContainer[float]
    double_val: _containers.RepeatedScalarFieldContainer[float]
    int_val: _containers.RepeatedScalarFieldContainer[int]
    string_val: _containers.RepeatedScalarFieldContainer[bytes]
    scomplex_val: _containers.RepeatedScalarFieldContainer[float]
    int64_val: _containers.RepeatedScalarFieldContainer[int]
    bool_val: _containers.RepeatedScalarFieldContainer[bool]
    dcomplex_val: _containers.RepeatedScalarFieldContainer[float]
    half_val: _containers.RepeatedScalarFieldContainer[int]
    uint32_val: _containers.RepeatedScalarFieldContainer[int]
    uint64_val: _containers.RepeatedScalarFieldContainer[int]
    content_offset: int
    content_length: int
    def __init__(self, dtype: _Optional[_Union[ElementType, str]] = ..., tensor_shape: _Optional[_Union[Shape, _Mapping]] = ..., tensor_content: _Optional[bytes] = ..., float_val: _Optional[_Iterable[float]] = ..., double_val: _Optional[_Iterable[float]] = ..., int_val: _Optional[_Iterable[int]] = ..., string_val: _Optional[_Iterable[bytes]] = ..., scomplex_val: _Optional[_Iterable[float]] = ..., int64_val: _Optional[_Iterable[int]] = ..., bool_val: _Optional[_Iterable[bool]] = ..., dcomplex_val: _Optional[_Iterable[float]] = ..., half_val: _Optional[_Iterable[int]] = ..., uint32_val: _Optional[_Iterable[int]] = ..., uint64_val: _Optional[_Iterable[int]] = ..., content_offset: _Optional[int] = ..., content_length: _Optional[int] = ...) -> None: ...

class Attribute(_message.Message):
    __slots__ = ("list", "s", "i", "f", "b", "type", "shape", "tensor", "func")
    class FunctionName(_message.Message):
        __slots__ = ("name",)
        NAME_FIELD_NUMBER: _ClassVar[int]
        name: str
        def __init__(self, name: _Optional[str] = ...) -> None: ...
    class List(_message.Message):
        __slots__ = ("s", "i", "f", "b", "type", "shape", "func")
        S_FIELD_NUMBER: _ClassVar[int]
        I_FIELD_NUMBER: _ClassVar[int]
        F_FIELD_NUMBER: _ClassVar[int]
        B_FIELD_NUMBER: _ClassVar[int]
        TYPE_FIELD_NUMBER: _ClassVar[int]
        SHAPE_FIELD_NUMBER: _ClassVar[int]
        FUNC_FIELD_NUMBER: _ClassVar[int]
        s: _containers.RepeatedScalarFieldContainer[bytes]
        i: _containers.RepeatedScalarFieldContainer[int]
        f: _containers.RepeatedScalarFieldContainer[float]
        b: _containers.RepeatedScalarFieldContainer[bool]
        type: _containers.RepeatedScalarFieldContainer[ElementType]
        shape: _containers.RepeatedCompositeFieldContainer[Shape]
        func: _containers.RepeatedCompositeFieldContainer[Attribute.FunctionName]
        def __init__(self, s: _Optional[_Iterable[bytes]] = ..., i: _Optional[_Iterable[int]] = ..., f: _Optional[_Iterable[float]] = ..., b: _Optional[_Iterable[bool]] = ..., type: _Optional[_Iterable[_Union[ElementType, str]]] = ..., shape: _Optional[_Iterable[_Union[Shape, _Mapping]]] = ..., func: _Optional[_Iterable[_Union[Attribute.FunctionName, _Mapping]]] = ...) -> None: ...
    LIST_FIELD_NUMBER: _ClassVar[int]
    S_FIELD_NUMBER: _ClassVar[int]
    I_FIELD_NUMBER: _ClassVar[int]
    F_FIELD_NUMBER: _ClassVar[int]
    B_FIELD_NUMBER: _ClassVar[int]
    TYPE_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    TENSOR_FIELD_NUMBER: _ClassVar[int]
    FUNC_FIELD_NUMBER: _ClassVar[int]
    list: Attribute.List
    s: bytes
    i: int
    f: float
    b: bool
    type: ElementType
    shape: Shape
    tensor: Tensor
    func: Attribute.FunctionName
    def __init__(self, list: _Optional[_Union[Attribute.List, _Mapping]] = ..., s: _Optional[bytes] = ..., i: _Optional[int] = ..., f: _Optional[float] = ..., b: bool = ..., type: _Optional[_Union[ElementType, str]] = ..., shape: _Optional[_Union[Shape, _Mapping]] = ..., tensor: _Optional[_Union[Tensor, _Mapping]] = ..., func: _Optional[_Union[Attribute.FunctionName, _Mapping]] = ...) -> None: ...

class Node(_message.Message):
    __slots__ = ("name", "op", "input", "attr")
    class AttrEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Attribute
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Attribute, _Mapping]] = ...) -> None: ...
    NAME_FIELD_NUMBER: _ClassVar[int]
    OP_FIELD_NUMBER: _ClassVar[int]
    INPUT_FIELD_NUMBER: _ClassVar[int]
    ATTR_FIELD_NUMBER: _ClassVar[int]
    name: str
    op: str
    input: _containers.RepeatedScalarFieldContainer[str]
    attr: _containers.MessageMap[str, Attribute]
    def __init__(self, name: _Optional[str] = ..., op: _Optional[str] = ..., input: _Optional[_Iterable[str]] = ..., attr: _Optional[_Mapping[str, Attribute]] = ...) -> None: ...

class Function(_message.Message):
    __slots__ = ("signature", "node_def", "ret", "control_ret")
    class Argument(_message.Message):
        __slots__ = ("name",)
        NAME_FIELD_NUMBER: _ClassVar[int]
        name: str
        def __init__(self, name: _Optional[str] = ...) -> None: ...
    class Header(_message.Message):
        __slots__ = ("name", "input_arg", "output_arg")
        NAME_FIELD_NUMBER: _ClassVar[int]
        INPUT_ARG_FIELD_NUMBER: _ClassVar[int]
        OUTPUT_ARG_FIELD_NUMBER: _ClassVar[int]
        name: str
        input_arg: _containers.RepeatedCompositeFieldContainer[Function.Argument]
        output_arg: _containers.RepeatedCompositeFieldContainer[Function.Argument]
        def __init__(self, name: _Optional[str] = ..., input_arg: _Optional[_Iterable[_Union[Function.Argument, _Mapping]]] = ..., output_arg: _Optional[_Iterable[_Union[Function.Argument, _Mapping]]] = ...) -> None: ...
    class RetEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    class ControlRetEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    SIGNATURE_FIELD_NUMBER: _ClassVar[int]
    NODE_DEF_FIELD_NUMBER: _ClassVar[int]
    RET_FIELD_NUMBER: _ClassVar[int]
    CONTROL_RET_FIELD_NUMBER: _ClassVar[int]
    signature: Function.Header
    node_def: _containers.RepeatedCompositeFieldContainer[Node]
    ret: _containers.ScalarMap[str, str]
    control_ret: _containers.ScalarMap[str, str]
    def __init__(self, signature: _Optional[_Union[Function.Header, _Mapping]] = ..., node_def: _Optional[_Iterable[_Union[Node, _Mapping]]] = ..., ret: _Optional[_Mapping[str, str]] = ..., control_ret: _Optional[_Mapping[str, str]] = ...) -> None: ...

class Graph(_message.Message):
    __slots__ = ("node", "library", "versions")
    class Library(_message.Message):
        __slots__ = ("function",)
        FUNCTION_FIELD_NUMBER: _ClassVar[int]
        function: _containers.RepeatedCompositeFieldContainer[Function]
        def __init__(self, function: _Optional[_Iterable[_Union[Function, _Mapping]]] = ...) -> None: ...
    class Versions(_message.Message):
        __slots__ = ("producer",)
        PRODUCER_FIELD_NUMBER: _ClassVar[int]
        producer: int
        def __init__(self, producer: _Optional[int] = ...) -> None: ...
    NODE_FIELD_NUMBER: _ClassVar[int]
    LIBRARY_FIELD_NUMBER: _ClassVar[int]
    VERSIONS_FIELD_NUMBER: _ClassVar[int]
    node: _containers.RepeatedCompositeFieldContainer[Node]
    library: Graph.Library
    versions: Graph.Versions
    def __init__(self, node: _Optional[_Iterable[_Union[Node, _Mapping]]] = ..., library: _Optional[_Union[Graph.Library, _Mapping]] = ..., versions: _Optional[_Union[Graph.Versions, _Mapping]] = ...) -> None: ...

class Port(_message.Message):
    __slots__ = ("name", "dtype", "tensor_shape", "coo_sparse", "composite_tensor")
    class Sparse(_message.Message):
        __slots__ = ("values_tensor_name", "indices_tensor_name", "dense_shape_tensor_name")
        VALUES_TENSOR_NAME_FIELD_NUMBER: _ClassVar[int]
        INDICES_TENSOR_NAME_FIELD_NUMBER: _ClassVar[int]
        DENSE_SHAPE_TENSOR_NAME_FIELD_NUMBER: _ClassVar[int]
        values_tensor_name: str
        indices_tensor_name: str
        dense_shape_tensor_name: str
        def __init__(self, values_tensor_name: _Optional[str] = ..., indices_tensor_name: _Optional[str] = ..., dense_shape_tensor_name: _Optional[str] = ...) -> None: ...
    class Composite(_message.Message):
        __slots__ = ("type_spec", "components")
        class Kind(_message.Message):
            __slots__ = ("type_spec_class",)
            class Class(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
                __slots__ = ()
                UNKNOWN: _ClassVar[Port.Composite.Kind.Class]
                SPARSE_TENSOR_SPEC: _ClassVar[Port.Composite.Kind.Class]
                RAGGED_TENSOR_SPEC: _ClassVar[Port.Composite.Kind.Class]
            UNKNOWN: Port.Composite.Kind.Class
            SPARSE_TENSOR_SPEC: Port.Composite.Kind.Class
            RAGGED_TENSOR_SPEC: Port.Composite.Kind.Class
            TYPE_SPEC_CLASS_FIELD_NUMBER: _ClassVar[int]
            type_spec_class: Port.Composite.Kind.Class
            def __init__(self, type_spec_class: _Optional[_Union[Port.Composite.Kind.Class, str]] = ...) -> None: ...
        TYPE_SPEC_FIELD_NUMBER: _ClassVar[int]
        COMPONENTS_FIELD_NUMBER: _ClassVar[int]
        type_spec: Port.Composite.Kind
        components: _containers.RepeatedCompositeFieldContainer[Port]
        def __init__(self, type_spec: _Optional[_Union[Port.Composite.Kind, _Mapping]] = ..., components: _Optional[_Iterable[_Union[Port, _Mapping]]] = ...) -> None: ...
    NAME_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    TENSOR_SHAPE_FIELD_NUMBER: _ClassVar[int]
    COO_SPARSE_FIELD_NUMBER: _ClassVar[int]
    COMPOSITE_TENSOR_FIELD_NUMBER: _ClassVar[int]
    name: str
    dtype: ElementType
    tensor_shape: Shape
    coo_sparse: Port.Sparse
    composite_tensor: Port.Composite
    def __init__(self, name: _Optional[str] = ..., dtype: _Optional[_Union[ElementType, str]] = ..., tensor_shape: _Optional[_Union[Shape, _Mapping]] = ..., coo_sparse: _Optional[_Union[Port.Sparse, _Mapping]] = ..., composite_tensor: _Optional[_Union[Port.Composite, _Mapping]] = ...) -> None: ...

class Signature(_message.Message):
    __slots__ = ("inputs", "outputs")
    class InputsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Port
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Port, _Mapping]] = ...) -> None: ...
    class OutputsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Port
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Port, _Mapping]] = ...) -> None: ...
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    inputs: _containers.MessageMap[str, Port]
    outputs: _containers.MessageMap[str, Port]
    def __init__(self, inputs: _Optional[_Mapping[str, Port]] = ..., outputs: _Optional[_Mapping[str, Port]] = ...) -> None: ...

class Asset(_message.Message):
    __slots__ = ("tensor_info", "filename")
    TENSOR_INFO_FIELD_NUMBER: _ClassVar[int]
    FILENAME_FIELD_NUMBER: _ClassVar[int]
    tensor_info: Port
    filename: str
    def __init__(self, tensor_info: _Optional[_Union[Port, _Mapping]] = ..., filename: _Optional[str] = ...) -> None: ...

class Collection(_message.Message):
    __slots__ = ("node_list", "any_list")
    class Names(_message.Message):
        __slots__ = ("value",)
        VALUE_FIELD_NUMBER: _ClassVar[int]
        value: _containers.RepeatedScalarFieldContainer[str]
        def __init__(self, value: _Optional[_Iterable[str]] = ...) -> None: ...
    class Packed(_message.Message):
        __slots__ = ("value",)
        VALUE_FIELD_NUMBER: _ClassVar[int]
        value: bytes
        def __init__(self, value: _Optional[bytes] = ...) -> None: ...
    class PackedList(_message.Message):
        __slots__ = ("value",)
        VALUE_FIELD_NUMBER: _ClassVar[int]
        value: _containers.RepeatedCompositeFieldContainer[Collection.Packed]
        def __init__(self, value: _Optional[_Iterable[_Union[Collection.Packed, _Mapping]]] = ...) -> None: ...
    NODE_LIST_FIELD_NUMBER: _ClassVar[int]
    ANY_LIST_FIELD_NUMBER: _ClassVar[int]
    node_list: Collection.Names
    any_list: Collection.PackedList
    def __init__(self, node_list: _Optional[_Union[Collection.Names, _Mapping]] = ..., any_list: _Optional[_Union[Collection.PackedList, _Mapping]] = ...) -> None: ...

class MetaGraph(_message.Message):
    __slots__ = ("meta_info_def", "graph_def", "saver_def", "collection_def", "signature_def", "asset_file_def")
    class Info(_message.Message):
        __slots__ = ("tags",)
        TAGS_FIELD_NUMBER: _ClassVar[int]
        tags: _containers.RepeatedScalarFieldContainer[str]
        def __init__(self, tags: _Optional[_Iterable[str]] = ...) -> None: ...
    class Saver(_message.Message):
        __slots__ = ("filename_tensor_name", "restore_op_name")
        FILENAME_TENSOR_NAME_FIELD_NUMBER: _ClassVar[int]
        RESTORE_OP_NAME_FIELD_NUMBER: _ClassVar[int]
        filename_tensor_name: str
        restore_op_name: str
        def __init__(self, filename_tensor_name: _Optional[str] = ..., restore_op_name: _Optional[str] = ...) -> None: ...
    class CollectionDefEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Collection
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Collection, _Mapping]] = ...) -> None: ...
    class SignatureDefEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Signature
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Signature, _Mapping]] = ...) -> None: ...
    META_INFO_DEF_FIELD_NUMBER: _ClassVar[int]
    GRAPH_DEF_FIELD_NUMBER: _ClassVar[int]
    SAVER_DEF_FIELD_NUMBER: _ClassVar[int]
    COLLECTION_DEF_FIELD_NUMBER: _ClassVar[int]
    SIGNATURE_DEF_FIELD_NUMBER: _ClassVar[int]
    ASSET_FILE_DEF_FIELD_NUMBER: _ClassVar[int]
    meta_info_def: MetaGraph.Info
    graph_def: Graph
    saver_def: MetaGraph.Saver
    collection_def: _containers.MessageMap[str, Collection]
    signature_def: _containers.MessageMap[str, Signature]
    asset_file_def: _containers.RepeatedCompositeFieldContainer[Asset]
    def __init__(self, meta_info_def: _Optional[_Union[MetaGraph.Info, _Mapping]] = ..., graph_def: _Optional[_Union[Graph, _Mapping]] = ..., saver_def: _Optional[_Union[MetaGraph.Saver, _Mapping]] = ..., collection_def: _Optional[_Mapping[str, Collection]] = ..., signature_def: _Optional[_Mapping[str, Signature]] = ..., asset_file_def: _Optional[_Iterable[_Union[Asset, _Mapping]]] = ...) -> None: ...

class SavedModel(_message.Message):
    __slots__ = ("meta_graphs",)
    META_GRAPHS_FIELD_NUMBER: _ClassVar[int]
    meta_graphs: _containers.RepeatedCompositeFieldContainer[MetaGraph]
    def __init__(self, meta_graphs: _Optional[_Iterable[_Union[MetaGraph, _Mapping]]] = ...) -> None: ...

class CheckpointHeader(_message.Message):
    __slots__ = ("shards", "big_endian")
    SHARDS_FIELD_NUMBER: _ClassVar[int]
    BIG_ENDIAN_FIELD_NUMBER: _ClassVar[int]
    shards: int
    big_endian: bool
    def __init__(self, shards: _Optional[int] = ..., big_endian: bool = ...) -> None: ...

class CheckpointEntry(_message.Message):
    __slots__ = ("dtype", "shape", "shard", "offset", "size", "slices")
    class Extent(_message.Message):
        __slots__ = ("start", "length")
        START_FIELD_NUMBER: _ClassVar[int]
        LENGTH_FIELD_NUMBER: _ClassVar[int]
        start: int
        length: int
        def __init__(self, start: _Optional[int] = ..., length: _Optional[int] = ...) -> None: ...
    class Slice(_message.Message):
        __slots__ = ("extents",)
        EXTENTS_FIELD_NUMBER: _ClassVar[int]
        extents: _containers.RepeatedCompositeFieldContainer[CheckpointEntry.Extent]
        def __init__(self, extents: _Optional[_Iterable[_Union[CheckpointEntry.Extent, _Mapping]]] = ...) -> None: ...
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    SHARD_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    SLICES_FIELD_NUMBER: _ClassVar[int]
    dtype: ElementType
    shape: Shape
    shard: int
    offset: int
    size: int
    slices: _containers.RepeatedCompositeFieldContainer[CheckpointEntry.Slice]
    def __init__(self, dtype: _Optional[_Union[ElementType, str]] = ..., shape: _Optional[_Union[Shape, _Mapping]] = ..., shard: _Optional[int] = ..., offset: _Optional[int] = ..., size: _Optional[int] = ..., slices: _Optional[_Iterable[_Union[CheckpointEntry.Slice, _Mapping]]] = ...) -> None: ...
