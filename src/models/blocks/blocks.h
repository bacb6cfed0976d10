/* The parts that families are built from. Each block reads its settings once, then emits its ops for the
 * loader's current layer. A block takes the normalised stream and returns what is to be added to it.
 *
 * A style is what a family fixes; the checkpoint gives the rest. A family may change what was read before it
 * emits a layer. Blocks use the commonest names, which a family's spellings turn into its own. */
#pragma once

#include "models/loader.h"

typedef struct TrunkStyle {
    Activation activation; /* of every feed-forward network */
    bool ungated;          /* those networks have no gate */
    HfForm norm_form;
    bool centred;     /* its norms are LayerNorms without a bias */
    float epsilon;    /* if a folder is silent; 0 is 1e-6 */
    uint32_t layers;  /* if a folder may be silent */
    bool varies;      /* the family reads a folder's per_layer_config */
    bool drafts;      /* GGUF counts all of its layers as a drafter's */
    bool looks_ahead; /* its attention is not causal, whatever the settings say */
} TrunkStyle;

/* What surrounds the layers: the embedding, the norms and the output head. */
typedef struct Trunk {
    Loader *loader;
    TrunkStyle style;
    uint32_t width, layers;
    float epsilon;
    Linear embedding;
    float logit_factor;
    float logit_cap; /* if set, logits end as cap * tanh(logit / cap) */
    /* [layer], or NULL: on the gate and up values of routed experts, and of the other networks. */
    const GateLimits *routed_limits, *dense_limits;
} Trunk;

Trunk trunk_read(Loader *loader, Model *model, TrunkStyle style);
ValueId trunk_embed(Trunk *trunk, Model *model);
/* A norm over each `group` values, with the weight of these two names. */
ValueId trunk_norm(const Trunk *trunk, ValueId x, const char *gguf, const char *hf, uint32_t group);
/* The norms that come before a layer's two halves. */
ValueId trunk_mixer_norm(const Trunk *trunk, ValueId x);
ValueId trunk_network_norm(const Trunk *trunk, ValueId x);
/* Emits nothing for a factor of 1. */
ValueId trunk_scale(const Trunk *trunk, ValueId x, float factor);
ValueId trunk_logits(const Trunk *trunk, ValueId x, Linear head);
/* The head, for selected rows that have been through the last norm. */
void trunk_outputs(const Trunk *trunk, ValueId x, Model *model);
void trunk_head(const Trunk *trunk, ValueId x, Model *model);

typedef enum Pairing {
    PAIRING_HALVES,
    PAIRING_ADJACENT,
    PAIRING_ADJACENT_IN_GGUF /* GGUF reorders q and k so that a pair's values are neighbours */
} Pairing;

/* Where layers with a sliding window turn differently from the others, which of the two this is. */
typedef enum RopeScope { ROPE_ALL_LAYERS, ROPE_FULL_LAYERS, ROPE_SLIDING_LAYERS } RopeScope;

typedef struct RopeStyle {
    bool none;
    Pairing pairing;
    RopeScope scope;
    float base;         /* if the checkpoint is silent; 0 is 10,000 */
    float share;        /* of a head that turns, if a folder may choose that but does not; 0 is always all */
    bool three_axes;    /* pairs take time, height and width in turn */
    bool base_by_alpha; /* a folder's "dynamic" scaling is a fixed rise of the base */
    bool exact_yarn;    /* in GGUF, which cannot say so, YaRN's blend does not start and end on whole pairs */
    float own_base;     /* if set, the family has read the base itself */
    bool unscaled;      /* whatever the checkpoint says */
    bool yarn_in_scores; /* YaRN's mscale_all_dim is left to rope_score_factor */
} RopeStyle;

/* Has no pairs if the style says none. */
RopeOp rope_read(Loader *loader, RopeStyle style, uint32_t head_width);
float rope_score_factor(Loader *loader);

/* The RMS norm of q and k. */
typedef enum QkNorm {
    QK_NORM_NONE,
    QK_NORM_HEADS,        /* of each head, before it turns */
    QK_NORM_TURNED_HEADS, /* after it turns */
    QK_NORM_WHOLE         /* of all heads together, before they turn */
} QkNorm;

/* A sigmoid gate for each value of the output. */
typedef enum OutputGate { GATE_NONE, GATE_AFTER_EACH_QUERY, GATE_OWN_MATRIX } OutputGate;

typedef struct AttentionStyle {
    RopeStyle rope;
    uint32_t head_width; /* if a folder is silent; 0 divides the model's width among the heads */
    QkNorm qk_norm;
    bool value_norm; /* of each head, without weights */
    OutputGate gate;
    bool sinks;
    bool fused; /* a folder has q, k and v in one matrix, as any GGUF may */
} AttentionStyle;

/* The tokens that a row of sparse attention sees: OP_INDEX's picks, each of `span` tokens. No picks is all.
 */
typedef struct Choice {
    ValueId picks;
    uint32_t span;
} Choice;

typedef struct Attention {
    AttentionStyle style;
    uint32_t kv_heads, head_width;
    AttentionOp op;
    RopeOp rope;
    float fixed_q_norm;   /* if set, a folder has no weights for the norms: q's are all this, and k's 1 */
    bool values_are_keys; /* before their norms */
    bool borrows;         /* the keys and values of the latest layer with the same window */
    bool resumes;         /* it stores into op.state, as attention_remember left it */
    Choice choice;
} Attention;

Attention attention_read(const Trunk *trunk, AttentionStyle style);
/* For a family that finds these two itself. */
Attention attention_shaped(const Trunk *trunk, AttentionStyle style, uint32_t kv_heads, uint32_t head_width);
ValueId attention_block(const Trunk *trunk, const Attention *attention, ValueId x);

/* Only caches the keys and values of `x`, for the same layer of a drafter to go on from. */
void attention_remember(const Trunk *trunk, Attention *attention, ValueId x);

/* The least attention that stores these. Returns its state. */
uint32_t attention_store(Builder *builder, ValueId k, ValueId v, uint32_t kv_heads);

typedef struct Windows {
    uint32_t size;
    const int32_t *sliding; /* [layer]: 1 or 0 */
} Windows;

/* If the checkpoint lists no layers, all slide but every `period`th. With a period of 0 it must list them. */
Windows windows_read(const Trunk *trunk, uint32_t period);
/* Gives GGUF's head_count_kv as a list, with 0 for each layer that is not of `kind`. Call it before
 * attention_read. */
void export_attending_layers(const Trunk *trunk, const int32_t *kinds, int32_t kind);
/* For each layer, 1 if it attends, and 0 if it is of the other kind that a folder's layer_types names. */
const int32_t *attending_layers_read(const Trunk *trunk, const char *other);

/* Attention whose keys and values are expanded from one short vector a token. Only that vector is cached. */
typedef struct LatentAttention {
    uint32_t heads, q_rank, rank;                     /* without a q_rank, queries take one matrix */
    uint32_t still_width, turning_width, value_width; /* of a head */
    float epsilon;                                    /* of the short vectors' norms */
    AttentionOp op;
    RopeOp rope;
    bool gated;   /* each head's result, by a sigmoid */
    bool resumes; /* as in Attention */
} LatentAttention;

LatentAttention latent_attention_read(const Trunk *trunk);
/* What its queries are made from. */
ValueId latent_query_source(const Trunk *trunk, const LatentAttention *attention, ValueId x);
ValueId latent_attention_from(const Trunk *trunk, const LatentAttention *attention, ValueId x, ValueId source,
                              Choice choice);
void latent_attention_remember(const Trunk *trunk, LatentAttention *attention, ValueId x);
ValueId latent_attention_block(const Trunk *trunk, const LatentAttention *attention, ValueId x);

/* Gated DeltaNet. */
typedef struct DeltaNet {
    uint32_t k_heads, v_heads, key_width, value_width, taps;
    bool fused;      /* its projections are fused by K head, and GGUF keeps a folder's order of V heads */
    Activation gate; /* of its output */
} DeltaNet;

DeltaNet delta_net_read(const Trunk *trunk, bool fused);
ValueId delta_net_block(const Trunk *trunk, const DeltaNet *net, ValueId x);
/* For each layer, 1 if it is one of those, and 0 if it attends. */
const int32_t *delta_layers_read(const Trunk *trunk);

/* Kimi's delta attention, in which each channel of a key has a decay of its own. */
typedef struct ChannelDelta {
    uint32_t heads, head_width, taps;
    float floor;   /* as in DeltaOp */
    bool low_rank; /* its decays and gates go through a head's width */
} ChannelDelta;

ChannelDelta channel_delta_read(const Trunk *trunk, bool low_rank);
ValueId channel_delta_block(const Trunk *trunk, const ChannelDelta *delta, ValueId x);

/* Mamba-2. */
typedef struct Mamba {
    uint32_t heads, groups, head_width, state_width, taps;
    uint32_t norm_groups;
} Mamba;

Mamba mamba_read(const Trunk *trunk);
ValueId mamba_block(const Trunk *trunk, const Mamba *mamba, ValueId x);

/* A short convolution between two linear gates. */
ValueId short_conv_block(const Trunk *trunk, uint32_t taps, ValueId x);

/* A dense network of the returned inner width. */
uint32_t feed_forward_read(const Trunk *trunk);
/* Sets the trunk's limits. With `after_silu`, a gate is capped after its activation rather than before. */
void gate_limits_read(Trunk *trunk, bool after_silu);
GateLimits gate_limits_of(const Trunk *trunk, const GateLimits *by_layer);
ValueId feed_forward_block(const Trunk *trunk, uint32_t inner, ValueId x);
ValueId shared_expert_block(const Trunk *trunk, uint32_t inner, ValueId x);

typedef enum RouterBias { BIAS_NONE, BIAS_IF_STORED, BIAS_REQUIRED } RouterBias;

typedef enum RescaleSource {
    RESCALE_FIXED,
    RESCALE_IF_FOLDER_SAYS, /* in norm_topk_prob; GGUF cannot */
    RESCALE_UNLESS_FOLDER_SAYS
} RescaleSource;

/* Routed experts. */
typedef struct MixtureStyle {
    bool sigmoid, rescale; /* as in RouteOp */
    RescaleSource rescale_source;
    bool rule_is_stated; /* settings may change those two, and give groups and a factor for the weights */
    RouterBias bias;
    bool bias_in_router;    /* a folder names it as if it were added to the router's scores */
    bool width_is_dense;    /* a folder has an expert's width where a dense network's would be */
    bool gated_shared;      /* beside them is a shared expert with a gate of its own */
    bool may_be_transposed; /* as in ExpertShape */
} MixtureStyle;

typedef struct Mixture {
    MixtureStyle style;
    uint32_t experts, picks, inner;
    uint32_t shared_inner; /* or 0 */
    uint32_t latent;       /* if set, the routed experts work in a space of this width */
    RouteOp route;
    uint32_t named_layers; /* in so many first layers, a table gives each token's experts */
} Mixture;

Mixture mixture_read(const Trunk *trunk, MixtureStyle style);
/* Whether the settings ask for a sigmoid rather than a softmax. */
bool mixture_reads_sigmoid(Loader *loader, bool usual);
/* Multiplies every pick's weight. */
void mixture_scale(const Trunk *trunk, Mixture *mixture, float factor);
/* The router's scores. */
ValueId mixture_scores(const Trunk *trunk, const Mixture *mixture, ValueId x);
/* The routed experts alone, and then the whole block. */
ValueId mixture_experts(const Trunk *trunk, const Mixture *mixture, ValueId scores, ValueId x);
ValueId mixture_block(const Trunk *trunk, const Mixture *mixture, ValueId x);

/* The second halves of a model's layers. */
typedef struct Networks {
    uint32_t inner;
    Mixture mixture;
    const int32_t
        *sparse; /* [layer]: 1 for the mixture. NULL if all layers have the one of the two that is set */
} Networks;

/* From a folder's list, or else a number of dense layers that lead. `usual` is that number in a silent
 * folder. */
const int32_t *sparse_layers_read(const Trunk *trunk, uint32_t usual);
/* For a family that finds the list itself. Returns it. */
const int32_t *sparse_layers_export(const Trunk *trunk, const int32_t *sparse);
/* DeepSeek V3's: biased routing beside shared experts, after the first layers. */
Networks biased_networks_read(const Trunk *trunk, uint32_t leading);
ValueId networks_block(const Trunk *trunk, const Networks *networks, ValueId x);

/* Everything from the embedding on, where each layer is the same attention and then a network. */
void trunk_transformer(Trunk *trunk, Model *model, const Attention *attention, const Networks *networks);
/* The same with nothing more to read. The networks are mixtures if there is a style for them. */
void plain_transformer(Loader *loader, Model *model, AttentionStyle style, const MixtureStyle *mixture_style);
