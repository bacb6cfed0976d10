/* Builds a Program. Each call appends one op (program.h has the contracts) and returns its output.
 *
 * Failure is sticky: after the first, calls do nothing and return no value, so a family is written as
 * straight-line code and checked once, by builder_finish. */
#pragma once

#include "program/program.h"

typedef struct Builder {
    Program program;
    Error *error;
    bool failed;
    uint32_t layer; /* given to the ops that follow */
    bool drafts;    /* they are a drafter's instead, whatever their layer */
    size_t op_capacity, value_capacity, state_capacity, bank_capacity;
} Builder;

void builder_start(Builder *builder, Error *error);
/* Hands over the program, or frees it and returns false. */
bool builder_finish(Builder *builder, Program *program);

/* Records a failure, unless there is one already. */
void builder_fail(Builder *builder, ErrorCode code, const char *format, ...) PRINTF_LIKE(3, 4);
/* Memory that lives as long as the program; NULL once the builder has failed. */
void *builder_alloc(Builder *builder, size_t count, size_t size);

ValueId op_embed(Builder *builder, Matrix table);
ValueId op_embed_tokens(Builder *builder, Matrix table, uint32_t shift);
/* These come before every op but their like and the embedding, so that a device can fill them in at once. */
ValueId op_embedding_part(Builder *builder, uint32_t width, uint32_t part);
ValueId op_input(Builder *builder, uint32_t width);
ValueId op_lookup(Builder *builder, Matrix table, uint32_t axis);
ValueId op_ngrams(Builder *builder, NgramOp ngrams);
ValueId op_canvas(Builder *builder, uint32_t hint_width);
ValueId op_position(Builder *builder);
ValueId op_norm(Builder *builder, ValueId x, NormOp norm);
ValueId op_scale(Builder *builder, ValueId x, ScaleOp scale);
ValueId op_clamp(Builder *builder, ValueId x, float low, float high);
ValueId op_project(Builder *builder, ValueId x, Matrix matrix, const float *bias);
ValueId op_project_parts(Builder *builder, ValueId x, Matrix matrix, uint32_t parts);
ValueId op_slice(Builder *builder, ValueId x, uint32_t first, uint32_t count);
ValueId op_join(Builder *builder, ValueId a, ValueId b, uint32_t parts);
ValueId op_add(Builder *builder, ValueId a, ValueId b);
ValueId op_mix(Builder *builder, ValueId x, ValueId weights, MixOp mix);
ValueId op_sinkhorn(Builder *builder, ValueId x, SinkhornOp sinkhorn);
ValueId op_likeness(Builder *builder, ValueId a, ValueId b, uint32_t runs);
ValueId op_gate(Builder *builder, ValueId x, ValueId gate, Activation activation);
ValueId op_hadamard(Builder *builder, ValueId x, HadamardOp hadamard);
ValueId op_activate(Builder *builder, ValueId x, Activation activation);
ValueId op_rope(Builder *builder, ValueId x, RopeOp rope);
ValueId op_rope_at(Builder *builder, ValueId x, ValueId position, RopeOp rope);
ValueId op_bidirectional(Builder *builder, ValueId q, ValueId k, ValueId v, BidirectionalOp attention);
ValueId op_relative(Builder *builder, ValueId q, ValueId kv, ValueId distances, RelativeOp attention);
ValueId op_blend(Builder *builder, ValueId x, ValueId changes, BlendOp blend);
/* For a drafter: it stores into `attention.state`. */
ValueId op_resumed_attention(Builder *builder, ValueId q, ValueId k, ValueId v, AttentionOp attention);
/* Reads the state that `attention` names, which an earlier op fills. */
ValueId op_shared_attention(Builder *builder, ValueId q, AttentionOp attention);
/* Adds a listed state, and returns its index. */
uint32_t op_keep(Builder *builder, ValueId entry, uint32_t ratio);
ValueId op_index(Builder *builder, ValueId q, ValueId weights, uint32_t state, uint32_t picks);
/* The two levels of a choice. */
ValueId op_index_runs(Builder *builder, ValueId q, ValueId weights, IndexOp index, uint32_t picks);
ValueId op_index_within(Builder *builder, ValueId q, ValueId weights, ValueId runs, uint32_t picks);
ValueId op_sparse(Builder *builder, ValueId q, ValueId picks, SparseOp sparse);
/* These five add the op's state, and fill in its index. */
ValueId op_attention(Builder *builder, ValueId q, ValueId k, ValueId v, uint32_t kv_heads,
                     AttentionOp attention);
ValueId op_mamba(Builder *builder, ValueId xbc, ValueId steps, MambaOp mamba);
ValueId op_pool(Builder *builder, ValueId x, ValueId gates, PoolOp pool);
ValueId op_conv(Builder *builder, ValueId x, ConvOp conv);
ValueId op_delta(Builder *builder, ValueId qkv, ValueId a, ValueId b, DeltaOp delta);
ValueId op_route(Builder *builder, ValueId scores, uint32_t picks, RouteOp route);
/* Adds the bank, and fills in its index. */
ValueId op_experts(Builder *builder, ValueId x, ValueId picks, ExpertBank bank, ExpertsOp experts);
ValueId op_select(Builder *builder, ValueId x);
/* Joins `rows` rows, from each selected one on. */
ValueId op_select_runs(Builder *builder, ValueId x, uint32_t rows);
ValueId op_top(Builder *builder, ValueId x, uint32_t picks);

/* Lets the caller read `value` after a step. Returns it. */
ValueId builder_tap(Builder *builder, ValueId value);
/* Sets Value.channels. Returns the value. */
ValueId builder_mark_channels(Builder *builder, ValueId value);

/* For copying from a program whose widths have been checked. */
ValueId builder_emit(Builder *builder, Op op, uint32_t out_width);
uint32_t builder_add_state(Builder *builder, State state);
