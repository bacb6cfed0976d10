/* A tower: programs that turn one view of an image, or one piece of a sound, into rows for the text model.
 *
 * Patches come in the order that makes every merge a matter of reading neighbouring rows as one: the squares
 * that become one token go row by row, and each is divided into quarters, row by row, down to single patches.
 * A square of three patches a side goes row by row too. In STYLE_CENTRED, all the patches do. */
#pragma once

#include "models/model.h"

enum { TOWER_MAX_STAGES = 6, TOWER_MAX_FRAMES = 2, MERGED_ROWS = 4, CORNERS = 4, NEIGHBOURS = 9 };

typedef enum Sense { SENSE_SIGHT, SENSE_HEARING, SENSE_COUNT } Sense;

/* How the caller makes a stage's rows from the last stage's. Those of a sound form a grid, with a line for
 * each moment. */
typedef enum Gathering {
    GATHER_NOTHING,
    GATHER_MERGED,     /* MERGED_ROWS at a time */
    GATHER_NEIGHBOURS, /* the NEIGHBOURS around every other place of every other line, with zeros outside */
    GATHER_LINES,      /* a line at a time */
    GATHER_SQUARES     /* NEIGHBOURS at a time, in squares from the top left, with zeros outside */
} Gathering;

/* A program keeps its number of rows until its end, so a tower is cut into stages wherever that changes. */
typedef struct Stage {
    Program program;
    ValueId out;
    Gathering gathers;
    bool by_channel;  /* a row has the first value of all that it gathers, then the second, and so on */
    bool adds_mean;   /* the caller adds the mean of what it gathers to the output */
    uint32_t span;    /* each run of this many rows is computed alone; 0 is all of them */
    uint32_t selects; /* if set, `out` is for the first of each run of this many rows */
} Stage;

/* How an image is sized, and where its tokens stand. */
typedef enum TowerStyle {
    STYLE_GRID,    /* near its own size. Tokens take their row and column as position */
    STYLE_SLICES,  /* a thumbnail and then slices, between markers */
    STYLE_CANVAS,  /* the same, with every token placed where it lies in the image */
    STYLE_FILLED,  /* as large as its tokens allow, even if it is small */
    STYLE_BOXED,   /* shrunk into a square, if it is larger */
    STYLE_NEAREST, /* in the whole number of tokens whose shape is nearest its own */
    STYLE_COUNTED, /* with a number of patches between two bounds */
    STYLE_PADDED,  /* in its own shape, with black to the right and below */
    STYLE_CENTRED  /* in its own shape, with grey around it, in whole patches but not whole tokens */
} TowerStyle;

/* How the square of learned places is stretched over a view. */
typedef enum Stretch {
    STRETCH_NEAREST, /* the nearest place before; the others are bilinear */
    STRETCH_CORNERS, /* from corner to corner */
    STRETCH_FADING,  /* from edge to edge, with zeros outside */
    STRETCH_SQUARE   /* from edge to edge of a square around the view */
} Stretch;

enum { DELIMITER_START, DELIMITER_LINE_END, DELIMITER_END, DELIMITERS };

/* Of the values in a patch, slowest first. */
typedef enum PatchOrder { BY_COLOUR_THEN_FRAME, BY_FRAME_THEN_COLOUR, BY_PIXEL } PatchOrder;

typedef struct PixelRange {
    uint64_t least, most;
} PixelRange;

/* What the model's own processor does with an image. */
typedef struct Processing {
    float mean[3], deviation[3]; /* of values from 0 to 1 */
    PixelRange pixels;
    uint32_t slice_side, most_slices; /* STYLE_BOXED has the side of its square here */
    float widest;  /* if set, an image that is so many times as wide as it is high is squeezed */
    bool numbered; /* each image is announced by its number */
} Processing;

enum { SOUND_RATE = 16000, PIECE_SAMPLES = 30 * SOUND_RATE };

/* What it does with a sound. Frame t starts at sample t * hop - lead, under a Hann window. */
typedef struct Listening {
    uint32_t frame_samples, hop, lead;
    uint32_t trail; /* a frame is there if the sound has this many samples from t * hop on */
    uint32_t bins;  /* of the mel scale. With none, a frame's row is its samples */
    uint32_t fourier_size;
    float lowest, highest; /* in hertz */
    float emphasis;        /* this much of the sample before is taken from each */
    float floor;           /* added before the logarithm */
    /* NeMo's way: a symmetric window, powers rather than magnitudes, Slaney's scale and areas, and each bin
     * brought to a mean of 0 and a deviation of 1. */
    bool like_nemo;
} Listening;

/* The texts of its tokens. Those that it has no use for are NULL. */
typedef struct MarkerNames {
    const char *own, *video; /* what the template writes for one, and what stands for each of its rows */
    const char *open, *close, *slice_open, *slice_close, *line_end;
} MarkerNames;

typedef struct Tower {
    Sense sense;
    const MarkerNames *markers;
    TowerStyle style;
    Processing image, video; /* a video's pixels are those of all its frames, but for STYLE_FILLED */
    bool lanczos;            /* images are resized with that filter, and not the cubic */
    double frame_rate;       /* at which a video is sampled, within these bounds on the count */
    uint32_t least_frames, most_frames; /* with no most, it takes no video */
    Listening listening;
    bool joins_pieces; /* all the pieces of a long sound stand between one pair of markers */

    uint32_t patch_side; /* pixels */
    uint32_t token_side; /* patches */
    uint32_t frames;     /* in a patch; an image is repeated */
    PatchOrder order;
    uint32_t most_patches; /* in a view */
    uint32_t most_tokens;  /* for an image, a frame or a piece of sound, in all its views */
    uint32_t window_side;  /* if set, squares of this many tokens a side come one by one, as sequences */

    /* With a square of places, a patch's token is the first of the CORNERS places around it, and its row ends
     * in their shares. */
    uint32_t place_side;
    Stretch stretch;
    /* These rows follow the patches. Each has its number as its time, and ends in a 1 where theirs have 0. */
    uint32_t registers;
    /* [DELIMITERS][out_width], or NULL: rows that the caller puts around an image's tokens. */
    const float *delimiters;

    Stage stages[TOWER_MAX_STAGES];
    uint32_t stage_count; /* 0 if there is no tower */
    uint32_t width, out_width;
    File *joined_patches; /* stands behind a matrix that the checkpoint has in pieces */
} Tower;

typedef struct TowerOptions {
    Sense sense;
    uint32_t most_tokens; /* for an image; 0 is the default */
    bool outline;         /* reads no weights, so the programs are only good for their sizes */
} TowerOptions;

/* Whether any tower that Weir knows is made for this text model. */
bool tower_could_serve(const Model *text, Sense sense);
/* `checkpoint` is the text model's folder or an mmproj file, and must outlive the tower. One without such a
 * tower is ERROR_NOT_FOUND. Call tower_free even after a failure. */
bool tower_build(const Checkpoint *checkpoint, const Model *text, TowerOptions options, Tower *tower,
                 Error *error);
void tower_free(Tower *tower);

static inline uint32_t tower_patch_values(const Tower *tower) {
    return 3 * tower->frames * tower->patch_side * tower->patch_side;
}

/* The floats in a row of the first stage's input, for an image. */
static inline uint32_t tower_patch_row(const Tower *tower) {
    return tower_patch_values(tower) + (tower->place_side ? CORNERS : 0) + (tower->registers > 0);
}

static inline uint32_t tower_token_pixels(const Tower *tower) {
    return tower->patch_side * tower->token_side;
}

/* The rows between two stages. Patches count as one line. */
typedef struct Grid {
    uint32_t lines, across;
} Grid;

/* What a piece of sound starts as. */
Grid tower_sound_grid(const Tower *tower, uint32_t samples);
/* The rows that a stage computes, and those that it gives. */
Grid stage_input(const Stage *stage, Grid before);
Grid stage_output(const Stage *stage, Grid before);
uint32_t tower_sound_tokens(const Tower *tower, uint32_t samples);
