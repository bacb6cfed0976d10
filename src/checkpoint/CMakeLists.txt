weir_layer(checkpoint
    SOURCES checkpoint.c gguf_reader.c gguf_writer.c joined.c matrix.c quantised.c safetensors.c second_scale.c views.c
            onnx/files.c onnx/graph.c onnx/hadamard.c onnx/matrices.c onnx/names.c onnx/paths.c onnx/proto.c
            onnx/reader.c onnx/recoded.c onnx/traced.c onnx/vectors.c
    USES weir_quant m)
