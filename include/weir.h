/* Weir runs open language models on the machine at hand. This header is its whole interface;
 * examples/chat.c shows the usual calls.
 *
 * Failure   A call that can fail returns a weir_status, and weir_last_error says more. The library never
 *           prints, exits or reads the environment.
 * Options   Structs that you fill in begin with their size, so that later versions can add to them:
 *           `weir_model_options o = {sizeof o};`. Zero means the default everywhere, as does a NULL struct.
 *           Nothing that they point to is used after the call, except a callback's `user`.
 * Results   Structs that the library returns by pointer are its own, and may grow too.
 * Text      is UTF-8, as a pointer and a length. Paths and names end in NUL.
 * Threads   Any thread may use a model and its sessions, one thread to a session at a time. Calls on a model
 *           take turns in the order that they came, so one waits for at most a step of each before it.
 *           Those that take a const model never wait. Opening a model and rendering a conversation
 *           need 1 MiB of stack. */
#ifndef WEIR_H
#define WEIR_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#if defined(__GNUC__)
#define WEIR_API __attribute__((visibility("default")))
#else
#define WEIR_API
#endif

/* "major.minor.patch" */
WEIR_API const char *weir_version(void);

/* Frees the paths, tokens and JSON that calls hand over. */
WEIR_API void weir_free(void *memory);

typedef struct weir_text {
    const char *data;
    size_t size;
} weir_text;

/* For an amount whose default is not zero: none at all. */
#define WEIR_NONE UINT64_MAX

/* ---- Errors and logs ---- */

typedef enum weir_status {
    WEIR_OK,
    WEIR_INVALID_ARGUMENT, /* the call itself is wrong */
    WEIR_NOT_FOUND,        /* no such file, repository or quant */
    WEIR_IO_ERROR,
    WEIR_DISK_FULL,
    WEIR_OUT_OF_MEMORY,
    WEIR_BUDGET_TOO_SMALL, /* the model does not fit; see need_bytes */
    WEIR_BAD_MODEL,        /* a cut, altered or mismatched model file */
    WEIR_UNSUPPORTED,      /* a sound input that this version or build cannot handle */
    WEIR_TEMPLATE_ERROR,   /* the chat template is missing or broken, or refused the conversation */
    WEIR_CONTEXT_EXCEEDED,
    WEIR_DEVICE_ERROR,
    WEIR_NETWORK_ERROR,
    WEIR_ACCESS_DENIED, /* a gated or private repository */
    WEIR_RATE_LIMITED,
    WEIR_CHECKSUM_MISMATCH,
    WEIR_BUSY, /* every session is taken */
    WEIR_CANCELLED
} weir_status;

typedef struct weir_error {
    weir_status status;
    const char *code;    /* the status's name without "WEIR_" */
    const char *message; /* the cause */
    const char *remedy;  /* what to do about it */
    uint64_t need_bytes; /* with WEIR_BUDGET_TOO_SMALL, an amount of memory that would do */
} weir_error;

/* The calling thread's latest failure. It stands until that thread's next one. */
WEIR_API const weir_error *weir_last_error(void);

enum { WEIR_LOG_WARNING, WEIR_LOG_INFO, WEIR_LOG_DEBUG };
typedef void weir_log_fn(void *user, int level, const char *line);

/* Told how far `what` has come, many times a second; `total` is 0 while waiting. Return false to cancel. */
typedef bool weir_progress_fn(void *user, const char *what, uint64_t done, uint64_t total);

/* ---- The store: models by name, in a cache shared with Hugging Face's own tools ---- */

typedef struct weir_store_options {
    size_t size;
    const char *cache;    /* required: usually ~/.cache/huggingface/hub */
    const char *endpoint; /* https://huggingface.co */
    const char *token;
    const char *ca_file;
    bool offline;
    weir_progress_fn *progress;
    weir_log_fn *log;
    void *user;
} weir_store_options;

/* Downloads the newest revision of "owner/repo" or "owner/repo:QUANT", and gives its local path. `file` is
 * NULL, or names a file in the repository in place of a QUANT. An interrupted download resumes. */
WEIR_API weir_status weir_store_pull(const weir_store_options *store, const char *name, const char *file,
                                     char **path);

/* Gives the local path of any one file of a repository, which it downloads unless it is stored. */
WEIR_API weir_status weir_store_fetch(const weir_store_options *store, const char *name, const char *file,
                                      char **path);

typedef struct weir_store_entry {
    const char *name;
    const char *file; /* NULL unless the name alone does not single it out */
    const char *path;
    uint64_t bytes;
} weir_store_entry;

/* Calls `visit` for each complete model, in order of name. */
WEIR_API weir_status weir_store_list(const weir_store_options *store,
                                     void (*visit)(void *user, const weir_store_entry *entry), void *user);

/* Deletes one QUANT, or without one the whole repository. */
WEIR_API weir_status weir_store_remove(const weir_store_options *store, const char *name,
                                       uint64_t *freed_bytes);

/* ---- Models ---- */

typedef struct weir_model weir_model;

typedef enum weir_device {
    WEIR_DEVICE_AUTO, /* whichever weir_plan finds fastest */
    WEIR_DEVICE_CPU,
    WEIR_DEVICE_CUDA,
    WEIR_DEVICE_WEBGPU
} weir_device;

typedef enum weir_numerics {
    WEIR_NUMERICS_FAST,         /* a generated token's logits do not depend on other sessions or on threads */
    WEIR_NUMERICS_REPRODUCIBLE, /* nor do any logits depend on how a prompt is cut up or reused */
    WEIR_NUMERICS_LOSSLESS      /* slow reference kernels on the CPU, with unrounded activations and cache */
} weir_numerics;

/* How weights are read when they do not all fit in memory: past the page cache, or through it. */
typedef enum weir_io { WEIR_IO_AUTO, WEIR_IO_DIRECT, WEIR_IO_BUFFERED } weir_io;

/* Drafting guesses the next tokens and checks several in one step. It changes speed, and never a token. */
typedef enum weir_spec {
    WEIR_SPEC_AUTO, /* whatever the model has, whenever it pays */
    WEIR_SPEC_NONE,
    WEIR_SPEC_NGRAM,  /* copies from earlier in the prompt or reply */
    WEIR_SPEC_MODEL,  /* asks `draft_model`. This and the rest copy only if `ngram_draft_tokens` is set */
    WEIR_SPEC_MTP,    /* the model's own block, or one in `draft_model` */
    WEIR_SPEC_DFLASH, /* these three are in `draft_model` */
    WEIR_SPEC_DFLASH2,
    WEIR_SPEC_DSPARK
} weir_spec;

/* How keys and values are cached, with the bits that each takes at a head width of 256. */
typedef enum weir_kv_dtype {
    WEIR_KV_16_BIT,
    WEIR_KV_INT8,  /* 8.25 */
    WEIR_KV_FP8,   /* 8.06 */
    WEIR_KV_NVFP4, /* 4.5 */
    WEIR_KV_K8V4,  /* keys as FP8, and values as NVFP4 */
    WEIR_KV_K4V2,  /* 4.06 and 2.06. This and the next keep the first and the latest tokens as int8 too */
    WEIR_KV_VQ2    /* 2.06 */
} weir_kv_dtype;

typedef enum weir_residency { WEIR_RESIDENCY_AUTO, WEIR_RESIDENCY_RAM, WEIR_RESIDENCY_VOLUME } weir_residency;

/* What a masked diffusion model's tokens see: all others (MDLM), or their own block and those before (BD3LM).
 * Their checkpoints do not say, so AUTO goes by whether the name has "bd3lm" in it. */
typedef enum weir_diffusion_sight { WEIR_SIGHT_AUTO, WEIR_SIGHT_ALL, WEIR_SIGHT_BLOCKS } weir_diffusion_sight;

typedef void weir_send_fn(void *user, uint32_t to, const void *bytes, size_t size);
typedef void weir_receive_fn(void *user, uint32_t from, void *bytes, size_t size);
typedef void weir_sum_fn(void *user, float *values, size_t count);
typedef void weir_abandon_fn(void *user, const char *why);

/* The processes that share a model, and how they reach each other: MPI's calls, or their like. Messages
 * between two ranks keep their order, and each is received with the size that it was sent with. None of the
 * calls can fail, so a transport that loses a rank ends the process. Any thread may make them, one at a time.
 */
typedef struct weir_ranks {
    size_t size;
    uint32_t rank, count;
    uint32_t on_this_host; /* how many of them share its RAM */
    void *user;
    weir_send_fn *send;
    weir_receive_fn *receive;
    weir_sum_fn *sum;         /* in place, with the same bits on every rank */
    weir_abandon_fn *abandon; /* ends every process */
} weir_ranks;

typedef struct weir_model_options {
    size_t size;
    const weir_store_options
        *store;       /* lets the model be named as for weir_store_pull; a stored one is used as it is */
    const char *file; /* as for weir_store_pull */
    weir_log_fn *log;
    void *user;
    weir_device device;
    weir_numerics numerics;
    uint32_t threads;        /* one for each core */
    uint32_t max_context;    /* tokens in a session: the model's own limit, up to 32,768 */
    uint32_t max_sessions;   /* 1 */
    uint32_t prefill_chunk;  /* prompt tokens in one step; 1 takes the decode kernels */
    uint32_t max_logit_rows; /* the same for weir_session_feed, at 4 bytes a vocabulary entry each; 16 */
    const char *kernels;     /* a slower kernel set than the machine's best, such as "avx2" */
    weir_text chat_template; /* Jinja source, in place of the model's */
    bool no_cuda_graph;
    bool tokenizer_only; /* loads no weights, and opens no sessions */

    /* Placement, in bytes. Each choice that is made here leaves the others to the plan. */
    uint64_t ram, vram;                   /* the most that the model may take; what is free */
    uint64_t ram_headroom, vram_headroom; /* what to leave of the free memory, or WEIR_NONE */
    uint64_t expert_ram;                  /* RAM for routed experts */
    uint64_t expert_pin;                  /* the part of that which is locked for a GPU, or WEIR_NONE */
    uint32_t cpu_expert_layers;           /* this many first layers keep their experts off the GPU */
    weir_io io;
    const char *expert_state; /* a file that keeps the set of popular experts from one run to the next */

    /* The prefix cache. */
    uint64_t kv_capacity;          /* tokens that the device holds for all sessions together */
    uint64_t host_context;         /* bytes of RAM for the state that has left the device, or WEIR_NONE */
    const char *prefix_cache_file; /* keeps the cache from one run to the next */

    /* Drafting. */
    weir_spec spec;
    uint32_t draft_tokens;       /* in a round, where there is room; chosen each round */
    uint64_t ngram_draft_tokens; /* the most to copy in a round, or WEIR_NONE; as `draft_tokens` */
    uint32_t ngram_min_match;    /* tokens that must match before a copy; 4 */

    /* Images, video and audio. A tower that is not asked for is used only if the text model leaves room for
     * it. */
    const char *mmproj;        /* its file, or that file's name in the repository; the model's own */
    uint64_t media_live;       /* bytes of RAM for decoded and encoded images; up to 640 MiB */
    uint32_t image_max_tokens; /* a larger image is scaled down; the model's own limit, up to 4,096 */
    bool vision;               /* loads the tower at once, and fails without one */

    const char *draft_model; /* a drafter, or a small model of the same vocabulary; named as the model is */

    /* Long contexts. */
    weir_kv_dtype kv_dtype;
    float rope_yarn_factor; /* up to 4 times the model's own context, by YaRN; 1 */

    bool lm_head_draft; /* a drafter that shares the model's head scores only its commonest tokens */

    /* A model's table of n-grams. AUTO keeps it in RAM if a sixteenth of the budget holds it, and is spare.
     */
    const char *ngram_volume; /* a GGUF file or a folder that holds it; the model's own */
    weir_residency ngram_residency;

    /* Text diffusion. */
    uint32_t diffusion_steps; /* the most for one canvas; the model's */
    weir_diffusion_sight diffusion_sight;

    /* One of these may be the number of ranks, to give each some layers, or some of every network's channels.
     * Rank 0 opens the model, and the others call weir_ranks_assist. weir_plan needs no `ranks`, nor does a
     * split over this machine's GPUs. */
    uint32_t layer_split, tensor_parallel;
    const weir_ranks *ranks; /* outlives the model */
    /* The GPUs to use, such as "0,1"; the first, or one for each rank in turn. Without `ranks`, a split takes
     * a thread for each of them, and those may call `log`. Several with no split named have their layers
     * split. */
    const char *gpus;
} weir_model_options;

/* `name` is a GGUF file (the first, if it is split), a Hugging Face folder, or a name in the store. */
WEIR_API weir_status weir_model_open(const char *name, const weir_model_options *options, weir_model **model);
/* Close its sessions first. It saves the files that the options name. */
WEIR_API void weir_model_close(weir_model *model);

/* Holds a share of `name` whenever rank 0 has it open, until that dismisses the ranks. The placement options
 * are this rank's own, and the others are rank 0's. So is any failure to open the model. */
WEIR_API weir_status weir_ranks_assist(const char *name, const weir_model_options *options);
/* On rank 0, once the model is closed. */
WEIR_API void weir_ranks_dismiss(const weir_ranks *ranks);

typedef struct weir_model_info {
    const char *path;
    const char *architecture;
    const char *device;      /* "cpu", "cuda", "webgpu" or "reference" */
    const char *device_name; /* for people */
    uint32_t layers, width, vocabulary;
    uint32_t trained_context;
    uint32_t max_context, prefill_chunk, threads; /* as in force */
    int32_t first_token;                          /* what a plain text starts with, or -1 */
    bool has_chat_template;
    uint64_t weight_bytes;
    uint64_t weight_bytes_per_token; /* what decoding one token reads */
    uint64_t parameters;
    const char *format;                                  /* of most of the weights, such as "Q4_K" */
    uint64_t ram_bytes, vram_bytes;                      /* the most that it will take */
    bool has_reasoning, has_tools;                       /* as far as its chat template shows */
    int32_t reasoning_open_token, reasoning_close_token; /* -1 unless each is one token */
    /* Where weights live: the room for them in each memory, and what is read from disk when needed. */
    uint64_t vram_weight_bytes, ram_weight_bytes, disk_weight_bytes;
    uint32_t embedding_width; /* of an encoder, which opens no sessions; 0 for a model that generates */
    bool has_vision;          /* it takes images */
    bool has_video, has_audio;
    /* It writes a canvas of tokens at a time. It takes no tools, constraints, biases or log-probabilities. */
    bool diffuses;
    bool sees_ahead; /* a token's logits depend on the tokens that were fed with it */
} weir_model_info;

WEIR_API const weir_model_info *weir_model_get_info(const weir_model *model);

/* Counts since the model was opened, and levels. */
typedef struct weir_model_stats {
    size_t size;
    uint64_t prefilled_tokens, cached_tokens, generated_tokens;
    uint64_t running_sessions, waiting_sessions; /* with a reply under way; the latter wait for KV pages */
    uint64_t kv_capacity, kv_used;               /* tokens; the used ones belong to running sessions */
    uint64_t host_context_used;                  /* bytes */
    uint64_t expert_hits, expert_misses;         /* in the fastest tier */
    uint64_t disk_bytes;                         /* of weights, read after loading */
    uint64_t drafted_tokens, accepted_tokens;
} weir_model_stats;

/* Set `size` first. It never waits for a step. */
WEIR_API void weir_model_get_stats(weir_model *model, weir_model_stats *stats);

/* Writes what is new in the prefix cache to its file now, rather than at closing. */
WEIR_API weir_status weir_model_save_cache(weir_model *model);

/* Adds no special tokens, not even `first_token`. A control token's text becomes that token. */
WEIR_API weir_status weir_tokenize(const weir_model *model, weir_text text, int32_t **tokens, size_t *count);

/* The bytes that a token stands for, which may be part of a character. They last as long as the model. */
WEIR_API weir_text weir_token_text(const weir_model *model, int32_t token);

/* ---- Looking before loading ----
 *
 * Each call gives a JSON object, for weir_free. docs/planning.md lists the members; later versions add more.
 * A model that is not stored is read by its headers alone, and nothing else is downloaded. */

/* What this machine has, and how fast its memory and the store's disk are. Measuring takes a few seconds. */
WEIR_API weir_status weir_probe(const weir_store_options *store, char **json);
/* What a file, folder or repository holds. Of the options, only `store`, `file` and the log apply. */
WEIR_API weir_status weir_describe(const char *name, const weir_model_options *options, char **json);
/* Every way to run the model with these options, and which one weir_model_open would take. If there is none,
 * it fails as that would, and still gives the JSON. */
WEIR_API weir_status weir_plan(const char *name, const weir_model_options *options, char **json);

/* ---- Conversations ---- */

typedef struct weir_conversation weir_conversation;

/* A system message may stand anywhere: Weir fits it to what the template allows. */
typedef enum weir_role { WEIR_ROLE_SYSTEM, WEIR_ROLE_USER, WEIR_ROLE_ASSISTANT, WEIR_ROLE_TOOL } weir_role;

typedef struct weir_message {
    size_t size;
    weir_role role;
    weir_text text;      /* always plain text: only the template makes control tokens */
    weir_text reasoning; /* what an assistant thought first, for models that read it again */
    weir_text call_id;   /* the call that a tool's message answers, if known */
    weir_text name;      /* the tool's or the speaker's, if known */
} weir_message;

typedef struct weir_call {
    size_t size;
    weir_text id, name;
    weir_text arguments; /* a JSON object. Text that is not, such as a cut reply's, is still shown */
} weir_call;

typedef struct weir_tool {
    size_t size;
    weir_text name, description;
    weir_text parameters; /* the JSON Schema of its arguments, if it has any */
    bool strict;          /* the arguments keep to it even when the model chooses freely whether to call */
} weir_tool;

typedef enum weir_media_kind {
    WEIR_MEDIA_IMAGE, /* a PNG, JPEG, WebP or GIF file */
    WEIR_MEDIA_RGB,   /* three bytes a pixel, in rows from the top with no padding */
    WEIR_MEDIA_VIDEO, /* a file, without its sound. Reading it runs ffprobe and ffmpeg */
    WEIR_MEDIA_PDF,   /* its text, and images of the pages that have none. Adding it runs poppler's tools */
    WEIR_MEDIA_AUDIO  /* a file. Reading any but a plain WAV runs ffmpeg */
} weir_media_kind;

typedef struct weir_media {
    size_t size;
    weir_media_kind kind;
    const void *data;
    size_t bytes;
    uint32_t width, height; /* of WEIR_MEDIA_RGB */
    const char *name;       /* for error messages */
    weir_text then;         /* more of the message's text, which follows it */
} weir_media;

typedef enum weir_thinking { WEIR_THINKING_DEFAULT, WEIR_THINKING_ON, WEIR_THINKING_OFF } weir_thinking;
typedef enum weir_effort {
    WEIR_EFFORT_DEFAULT,
    WEIR_EFFORT_LOW,
    WEIR_EFFORT_MEDIUM,
    WEIR_EFFORT_HIGH
} weir_effort;

typedef struct weir_conversation_options {
    size_t size;
    weir_thinking thinking;
    weir_effort effort;           /* for the templates that have levels */
    bool preserve_thinking;       /* earlier turns keep their reasoning, where the template can */
    bool continue_last;           /* the reply goes on from the last message, which is the assistant's */
    weir_text template_arguments; /* a JSON object of further variables for the template */
} weir_conversation_options;

/* The calls that add to a conversation copy what they are given. */
WEIR_API weir_status weir_conversation_open(weir_conversation **conversation);
WEIR_API void weir_conversation_close(weir_conversation *conversation);
WEIR_API weir_status weir_conversation_add(weir_conversation *conversation, const weir_message *message);
/* Adds to the last message, which must be the assistant's. */
WEIR_API weir_status weir_conversation_add_call(weir_conversation *conversation, const weir_call *call);
/* Adds to the end of the last message, which must not be the assistant's. A model without `has_vision`,
 * `has_video` or `has_audio` refuses a conversation that needs it, as WEIR_UNSUPPORTED. */
WEIR_API weir_status weir_conversation_add_media(weir_conversation *conversation, const weir_media *media);
WEIR_API weir_status weir_conversation_add_tool(weir_conversation *conversation, const weir_tool *tool);
/* Keeps the first `count` messages. */
WEIR_API void weir_conversation_truncate(weir_conversation *conversation, size_t count);
/* Replaces all of the options. */
WEIR_API weir_status weir_conversation_configure(weir_conversation *conversation,
                                                 const weir_conversation_options *options);

/* The prompt that weir_session_chat would read. */
WEIR_API weir_status weir_tokenize_chat(const weir_model *model, const weir_conversation *conversation,
                                        int32_t **tokens, size_t *count);

/* ---- Generating ---- */

/* Penalties apply first, then temperature, top-k, top-p and min-p. Start from weir_model_get_sampling. */
typedef struct weir_sampling {
    size_t size;
    float temperature;       /* 0 is greedy */
    uint32_t top_k;          /* 0 is off */
    float top_p;             /* 1 is off */
    float min_p;             /* 0 is off */
    float repeat_penalty;    /* on tokens of the prompt and the reply; 1 is off */
    float presence_penalty;  /* on tokens of the reply; 0 is off */
    float frequency_penalty; /* the same, for each time */
} weir_sampling;

/* Fills in what the model's makers recommend. Set `size` first. */
WEIR_API void weir_model_get_sampling(const weir_model *model, weir_sampling *sampling);

typedef enum weir_tool_choice {
    WEIR_TOOLS_AUTO,
    WEIR_TOOLS_NONE,
    WEIR_TOOLS_REQUIRED /* a call of `tool_name`, or without one of any tool */
} weir_tool_choice;

/* What the answer must be. Reasoning stays free, and tools may still be called. */
typedef enum weir_output {
    WEIR_OUTPUT_TEXT,
    WEIR_OUTPUT_JSON,   /* any object */
    WEIR_OUTPUT_SCHEMA, /* an instance of the JSON Schema in `constraint` */
    WEIR_OUTPUT_REGEX   /* a whole match of `constraint` */
} weir_output;

/* What to do when reasoning keeps repeating itself: nothing, end the reply, or move on to the answer. */
typedef enum weir_loop_guard { WEIR_LOOP_OFF, WEIR_LOOP_STOP, WEIR_LOOP_CONCLUDE } weir_loop_guard;

/* A token with a log-probability or a bias. */
typedef struct weir_scored_token {
    int32_t token;
    float score;
} weir_scored_token;

enum { WEIR_MAX_TOP_LOGPROBS = 20 };

typedef struct weir_generate_options {
    size_t size;
    const weir_sampling *sampling; /* the model's */
    uint32_t max_tokens;           /* as many as the context has room for */
    bool has_seed;                 /* without one, each reply differs */
    bool ignore_eos;               /* unless `output` or `tool_choice` constrains the reply */
    uint64_t seed;
    const weir_text *stop; /* the answer ends before the first of these; they do not apply to reasoning */
    size_t stop_count;
    const weir_scored_token *bias; /* added to these tokens' logits */
    size_t bias_count;
    bool logprobs;         /* see weir_event */
    uint32_t top_logprobs; /* up to WEIR_MAX_TOP_LOGPROBS */
    weir_output output;    /* a constraint that cannot be enforced is WEIR_UNSUPPORTED, naming the part */
    weir_text constraint;

    /* For conversations only. */
    uint64_t
        thinking_budget; /* tokens of reasoning, or WEIR_NONE, after which the answer follows; no limit */
    weir_loop_guard loop_guard;
    weir_tool_choice tool_choice;
    weir_text tool_name;
    bool single_call;    /* at most one in a reply */
    bool tolerant_calls; /* recovers calls that are cut short or slightly malformed */

    /* If set, the reply is the likeliest of these tokens and no more, and events give their probabilities. */
    const int32_t *labels;
    size_t label_count;
} weir_generate_options;

/* One reply at a time. Give it the whole prompt each time: whatever start of it the model has read before, in
 * any session, comes from the prefix cache. Sessions are cheap to open and close. */
typedef struct weir_session weir_session;

WEIR_API weir_status weir_session_open(weir_model *model, weir_session **session);
WEIR_API void weir_session_close(weir_session *session);

/* Both start a reply, dropping an unfinished one, and compute nothing yet. A prompt that leaves no room for a
 * reply is WEIR_CONTEXT_EXCEEDED; none is ever cut. */
WEIR_API weir_status weir_session_chat(weir_session *session, const weir_conversation *conversation,
                                       const weir_generate_options *options);
/* Continues bare tokens, with no template and no reasoning split off. */
WEIR_API weir_status weir_session_complete(weir_session *session, const int32_t *tokens, size_t count,
                                           const weir_generate_options *options);

/* Fails as weir_session_chat would, but needs no session and never waits for a step. Without a conversation
 * it checks the options for bare tokens. `prompt_tokens` is set even when they are too many. */
WEIR_API weir_status weir_check_reply(const weir_model *model, const weir_conversation *conversation,
                                      const weir_generate_options *options, size_t *prompt_tokens);

/* Reads the start of conversations to come, usually a system message and tools, into the prefix cache. Pull
 * its events like a reply's: it generates nothing. */
WEIR_API weir_status weir_session_prime(weir_session *session, const weir_conversation *conversation);

typedef enum weir_event_kind {
    WEIR_EVENT_PROGRESS, /* nothing to show yet. Treat kinds that you do not know the same way */
    WEIR_EVENT_REASONING,
    WEIR_EVENT_TEXT,
    WEIR_EVENT_DONE,
    WEIR_EVENT_CALL,     /* a tool call begins, and `text` is the tool's whole name */
    WEIR_EVENT_ARGUMENTS /* more of the latest call's. The parts join to a JSON object, unless it is cut off
                          */
} weir_event_kind;

typedef enum weir_finish {
    WEIR_FINISH_NONE,
    WEIR_FINISH_END, /* the model ended its turn */
    WEIR_FINISH_STOP,
    WEIR_FINISH_MAX_TOKENS,
    WEIR_FINISH_CONTEXT,
    WEIR_FINISH_CANCELLED,
    WEIR_FINISH_CALLS, /* the model ended its turn, and waits for its calls' results */
    WEIR_FINISH_LOOP   /* WEIR_LOOP_STOP */
} weir_finish;

typedef struct weir_event {
    weir_event_kind kind;
    weir_text text;     /* the new part: whole characters, followed by a NUL */
    weir_finish finish; /* with WEIR_EVENT_DONE */
    /* The reply so far. */
    uint32_t prompt_tokens;
    uint32_t cached_tokens;    /* of those, the ones that needed no computing */
    uint32_t prefilled_tokens; /* of those, the ones that are read by now, cached ones included */
    uint32_t generated_tokens;
    const int32_t *tokens;                  /* [generated_tokens] */
    double prefill_seconds, decode_seconds; /* up to the first generated token, and from it */
    uint32_t reasoning_tokens;              /* of the generated ones, tags included */
    uint32_t calls;                         /* that events have begun */
    uint32_t stop_index;                    /* with WEIR_FINISH_STOP, which string it was */
    /* If asked for, [generated_tokens][1 + top_logprobs]: the token, then the likeliest. They are the model's
     * own log-probabilities, before any sampling option or constraint. */
    const weir_scored_token *logprobs;
    uint32_t drafted_tokens, accepted_tokens;
    const float
        *label_probabilities; /* [label_count], which sum to 1, once the token is generated; or NULL */
} weir_event;

/* Gives the reply's next event, running at most one step. That step also advances the model's other
 * sessions, so pulling from several in turn batches them. The event is valid until the session's next call.
 * A failure ends the reply, and the session can start another. */
WEIR_API weir_status weir_session_next(weir_session *session, const weir_event **event);

/* Ends the reply soon. Safe from any thread, and from a signal handler. */
WEIR_API void weir_session_cancel(weir_session *session);

/* ---- Scoring ---- */

/* Drops the session's reply and what it has been fed. */
WEIR_API void weir_session_reset(weir_session *session);
/* The same, and readies it to be fed what weir_tokenize_chat gives for this conversation: the tokens that
 * hold its images' places then stand for those. */
WEIR_API weir_status weir_session_expect(weir_session *session, const weir_conversation *conversation);
/* Appends tokens to those fed since the last reset or reply, and writes a row of `vocabulary` logits for
 * each. */
WEIR_API weir_status weir_session_feed(weir_session *session, const int32_t *tokens, size_t count,
                                       float *logits);
/* The same, but it writes only the last token's hidden state after the final norm: `width` floats. */
WEIR_API weir_status weir_session_feed_hidden(weir_session *session, const int32_t *tokens, size_t count,
                                              float *hidden);

/* ---- Embeddings ---- */

typedef struct weir_embed_options {
    size_t size;
    uint32_t dimensions;        /* keeps the start of each vector, before it is normalised; embedding_width */
    bool truncate;              /* cuts a text to max_context tokens, rather than refusing it */
    weir_progress_fn *progress; /* in texts */
    void *user;
} weir_embed_options;

/* Writes `dimensions` floats for each text, pooled and normalised as the model's files say. It checks every
 * text before it computes any, and is fastest when given many. `tokens`, unless NULL, gets the number read.
 */
WEIR_API weir_status weir_embed(weir_model *model, const weir_text *texts, size_t count,
                                const weir_embed_options *options, float *vectors, uint64_t *tokens);

/* ---- Tools ---- */

/* One kind of op, for each token of a phase. Bytes are of weights and state. */
typedef struct weir_op_cost {
    size_t size;
    const char *name; /* such as "attention" or "project Q4_K"; "outside" is the time that is in no op */
    bool decode;      /* or else prefill */
    double seconds, bytes, multiply_adds;
} weir_op_cost;

typedef void weir_profile_fn(void *user, const weir_op_cost *cost);

typedef struct weir_bench_options {
    size_t size;
    uint32_t prompt_tokens, gen_tokens; /* timed apart, each from `depth`; 0 skips one */
    uint32_t depth;                     /* tokens that each sequence already holds */
    uint32_t sequences, repeat;         /* 1 each */
    weir_profile_fn *profile; /* if set, is told each phase's costs, dearest first. It needs the CPU device */
    void *user;
} weir_bench_options;

typedef struct weir_bench_result {
    size_t size;
    double prefill_tok_s, decode_tok_s; /* medians, over all sequences together */
    uint64_t disk_bytes_per_token;
    uint64_t peak_rss_bytes;
    double expert_hit_rate;    /* in decode; 1 if nothing is paged */
    double memory_bytes_per_s; /* with `profile`, what the model's threads can read from RAM */
} weir_bench_result;

/* Warms up, then times sessions as they generate, sampling included, feeding them seeded random tokens. */
WEIR_API weir_status weir_bench(weir_model *model, const weir_bench_options *options,
                                weir_bench_result *result);

typedef struct weir_convert_options {
    size_t size;
    const weir_store_options *store; /* as in weir_model_options */
    const char *file;
    const char *quant; /* required: "F16", "Q8_0", "Q4_0", "Q4_K_M" and others that a refusal lists */
    uint32_t threads;
    weir_progress_fn *progress;
    weir_log_fn *log;
    void *user;
} weir_convert_options;

/* Writes a model as one GGUF file, which appears at `out` whole or not at all. */
WEIR_API weir_status weir_convert(const char *name, const char *out, const weir_convert_options *options);

#ifdef __cplusplus
}
#endif

#endif
