/* A GGUF file or a Hugging Face folder, as one view of settings and tensors. Opening reads headers only, and
 * an ONNX export's small constants. It checks that every tensor lies inside its file. */
#pragma once

#include "base/file.h"
#include "base/json.h"
#include "quant/format.h"

enum { TENSOR_MAX_RANK = 5 };

typedef enum CheckpointKind { CHECKPOINT_GGUF, CHECKPOINT_HF } CheckpointKind;

typedef struct Tensor {
    Str name;
    const char *unsupported; /* the type's name if Weir cannot decode it; `format` is then unset */
    Format format;
    uint64_t dims[TENSOR_MAX_RANK]; /* contiguous dimension first, whatever the source; unused ones are 1 */
    const File *file;
    uint64_t offset, bytes;
} Tensor;

/* What an ONNX graph does to a matrix's input, or undoes in a row of the embedding. See HadamardOp. */
typedef struct Rotation {
    Str weight;
    uint32_t block;
    const float *signs; /* or NULL */
} Rotation;

#define ONNX_REMEDY "Use the model's GGUF file or its safetensors folder."

typedef struct Checkpoint {
    CheckpointKind kind;
    const char *path;
    const char *folder; /* of config.json */
    /* Its tensors have a folder's usual names, with no family's own spellings, and a folder's forms. Only its
     * experts differ: their gate and up rows alternate, and they are never transposed. */
    bool is_onnx;           /* whose norms have in them any 1 that the family adds */
    bool experts_alternate; /* their gate and up rows, as onnxruntime's operators want them */
    Error *tower_refusal;   /* why an ONNX export's vision encoder was not read, or NULL */
    /* An object: a GGUF's metadata under its dotted keys, or config.json. GGUF strings may be invalid UTF-8.
     */
    const Json *settings;
    const uint64_t
        *setting_offsets; /* in the first GGUF file: where each setting starts, then the last one's end */
    Tensor *tensors;      /* sorted by name */
    size_t tensor_count, tensor_capacity;
    File **files;
    size_t file_count, file_capacity;
    Rotation *rotations;
    size_t rotation_count, rotation_capacity;
    FileSource *source; /* NULL for the file system */
    Arena arena;
} Checkpoint;

/* `path` is a GGUF file, the first part of a split one, a folder, or an ONNX file in or just under one. */
Checkpoint *checkpoint_open(const char *path, Error *error);
/* The same from another source of files, which must outlive it. */
Checkpoint *checkpoint_open_from(FileSource *source, const char *path, CheckpointKind kind, Error *error);
void checkpoint_close(Checkpoint *checkpoint);

const Tensor *checkpoint_find(const Checkpoint *checkpoint, const char *name);

/* Read a file beside config.json, such as tokenizer.json, into `arena`. An absent file is no failure: the
 * result is then NULL, as it always is for a GGUF. */
bool checkpoint_side_text(const Checkpoint *checkpoint, const char *name, Arena *arena, Str *text,
                          Error *error);
bool checkpoint_side_json(const Checkpoint *checkpoint, const char *name, Arena *arena, const Json **json,
                          Error *error);
