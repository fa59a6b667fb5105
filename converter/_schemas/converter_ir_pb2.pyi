from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Framework(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    TENSORFLOW: _ClassVar[Framework]
    CAFFE: _ClassVar[Framework]
    ONNX: _ClassVar[Framework]
    MEGENGINE: _ClassVar[Framework]
    PYTORCH: _ClassVar[Framework]
TENSORFLOW: Framework
CAFFE: Framework
ONNX: Framework
MEGENGINE: Framework
PYTORCH: Framework

class Program(_message.Message):
    __slots__ = ("framework", "other_framework", "format", "models", "weights", "constraints", "side_files")
    FRAMEWORK_FIELD_NUMBER: _ClassVar[int]
    OTHER_FRAMEWORK_FIELD_NUMBER: _ClassVar[int]
    FORMAT_FIELD_NUMBER: _ClassVar[int]
    MODELS_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    CONSTRAINTS_FIELD_NUMBER: _ClassVar[int]
    SIDE_FILES_FIELD_NUMBER: _ClassVar[int]
    framework: Framework
    other_framework: str
    format: str
    models: _containers.RepeatedCompositeFieldContainer[Model]
    weights: _containers.RepeatedCompositeFieldContainer[Weight]
    constraints: _containers.RepeatedScalarFieldContainer[str]
    side_files: _containers.RepeatedCompositeFieldContainer[SideFile]
    def __init__(self, framework: _Optional[_Union[Framework, str]] = ..., other_framework: _Optional[str] = ..., format: _Optional[str] = ..., models: _Optional[_Iterable[_Union[Model, _Mapping]]] = ..., weights: _Optional[_Iterable[_Union[Weight, _Mapping]]] = ..., constraints: _Optional[_Iterable[str]] = ..., side_files: _Optional[_Iterable[_Union[SideFile, _Mapping]]] = ...) -> None: ...

class Model(_message.Message):
    __slots__ = ("name", "onnx")
    NAME_FIELD_NUMBER: _ClassVar[int]
    ONNX_FIELD_NUMBER: _ClassVar[int]
    name: str
    onnx: bytes
    def __init__(self, name: _Optional[str] = ..., onnx: _Optional[bytes] = ...) -> None: ...

class Weight(_message.Message):
    __slots__ = ("offset", "length", "crc32")
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    LENGTH_FIELD_NUMBER: _ClassVar[int]
    CRC32_FIELD_NUMBER: _ClassVar[int]
    offset: int
    length: int
    crc32: int
    def __init__(self, offset: _Optional[int] = ..., length: _Optional[int] = ..., crc32: _Optional[int] = ...) -> None: ...

class SideFile(_message.Message):
    __slots__ = ("path", "content")
    PATH_FIELD_NUMBER: _ClassVar[int]
    CONTENT_FIELD_NUMBER: _ClassVar[int]
    path: str
    content: bytes
    def __init__(self, path: _Optional[str] = ..., content: _Optional[bytes] = ...) -> None: ...
