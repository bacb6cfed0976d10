/* The parts that families are built from. Each block reads its settings once, then emits its ops for the
 * loader's current layer. A block takes the normalised stream and returns what is to be added to it. */
#pragma once

#include "models/loader.h"

/* What surrounds the layers: the embedding, the norms and the output head. */
typedef struct Trunk {
    Loader *loader;
    uint32_t width, layers;
    float epsilon;
    HfForm norm_form;
    Linear embedding;
} Trunk;

Trunk trunk_read(Loader *loader, Model *model);
ValueId trunk_embed(Trunk *trunk, Model *model);
/* An RMS norm over each `group` values, with the weight of these two names. */
ValueId trunk_norm(const Trunk *trunk, ValueId x, const char *gguf, const char *hf, uint32_t group);
void trunk_head(const Trunk *trunk, ValueId x, Model *model);

/* What a family fixes about its rotary positions; the checkpoint gives the rest. */
typedef struct RopeStyle {
    float share;     /* of a head that turns, if a folder may choose that but does not; 0 is always all */
    bool three_axes; /* pairs take time, height and width in turn */
    bool adjacent_in_gguf; /* GGUF reorders q and k so that a pair's values are neighbours */
    bool base_by_alpha;    /* a folder's "dynamic" scaling is a fixed rise of the base */
} RopeStyle;

RopeOp rope_read(Loader *loader, RopeStyle style, uint32_t head_width);

/* The RMS norm of q and k. */
typedef enum QkNorm {
    QK_NORM_NONE,
    QK_NORM_HEADS,        /* of each head, before it turns */
    QK_NORM_TURNED_HEADS, /* after it turns */
    QK_NORM_WHOLE         /* of all heads together, before they turn */
} QkNorm;

typedef struct AttentionStyle {
    RopeStyle rope;
    uint32_t head_width; /* if the checkpoint is silent; 0 divides the model's width among the heads */
    QkNorm qk_norm;
    const char *hf_q_norm, *hf_k_norm; /* if a folder does not call them q_norm and k_norm */
    bool gated;                        /* each head's query is followed by a sigmoid gate for its output */
} AttentionStyle;

typedef struct Attention {
    AttentionStyle style;
    uint32_t heads, kv_heads, head_width;
    RopeOp rope;
} Attention;

Attention attention_read(const Trunk *trunk, AttentionStyle style);
ValueId attention_block(const Trunk *trunk, const Attention *attention, ValueId x);

/* Gated DeltaNet. */
typedef struct DeltaNet {
    uint32_t k_heads, v_heads, key_width, value_width, taps;
} DeltaNet;

DeltaNet delta_net_read(const Trunk *trunk);
ValueId delta_net_block(const Trunk *trunk, const DeltaNet *net, ValueId x);

/* A SwiGLU network of the returned inner width. */
uint32_t feed_forward_read(const Trunk *trunk);
ValueId feed_forward_block(const Trunk *trunk, uint32_t inner, ValueId x);

/* Softmax-routed SwiGLU experts. */
typedef struct MixtureStyle {
    bool rescale;             /* the picks' weights sum to 1 */
    bool folder_says_rescale; /* in norm_topk_prob; GGUF cannot */
    bool width_is_dense;      /* an expert's width stands where a dense network's would */
    bool gated_shared;        /* beside them is a shared expert with a gate of its own */
} MixtureStyle;

typedef struct Mixture {
    uint32_t experts, picks, inner;
    uint32_t shared_inner; /* or 0 */
    bool rescale;
} Mixture;

Mixture mixture_read(const Trunk *trunk, MixtureStyle style);
ValueId mixture_block(const Trunk *trunk, const Mixture *mixture, ValueId x);

/* The whole model, where every layer is attention and then a network: a mixture if there is a style for one.
 */
void plain_transformer(Loader *loader, Model *model, AttentionStyle style, const MixtureStyle *mixture_style);
