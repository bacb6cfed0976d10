/* Which of a folder's ONNX files make its model. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* How the names of a model's two graphs start, if it has two. */
#define ONNX_DECODER "decoder_model_merged"
#define ONNX_EMBEDDING "embed_tokens"

typedef struct OnnxFiles {
    char decoder[64];
    char embedding[64]; /* empty if the decoder has it */
} OnnxFiles;

/* The `n`th choice, best first, as paths in the folder. False after the last. */
bool onnx_files(size_t n, OnnxFiles *files);

/* The same for the vision encoder, as a name in the folder of the other graphs. NULL after the last. */
const char *onnx_tower_file(size_t n);
