// Both sections give one output's weights for 32 inputs, four at a time. packing.h has the layout.
//# floats
struct Group {
    first: u32,
}

fn load_group(unit: u32, number: u32) -> Group {
    return Group(unit + number * LOW_BITS * TILE);
}

fn two_weights(word: u32) -> vec2f {
    if BFLOAT { return bitcast<vec2f>(vec2u(word << 16u, word & 0xFFFF0000u)); }
    return unpack2x16float(word);
}

fn quad(g: Group, i: u32) -> vec4f {
    let w = g.first + i * (LOW_BITS / 8u) * TILE;
    if LOW_BITS == 16u { return vec4f(two_weights(weights[w]), two_weights(weights[w + TILE])); }
    return bitcast<vec4f>(vec4u(weights[w], weights[w + TILE], weights[w + 2u * TILE], weights[w + 3u * TILE]));
}

//# codes
struct Group {
    low: vec4u,
    more: vec4u,  // the rest of eight-bit codes, or the top bits
    scales: vec2f,  // of the first sixteen weights and of the others
    offsets: vec2f,
}

fn some_words(first: u32, count: u32) -> vec4u {
    var words = vec4u();
    if count > 0u { words.x = weights[first]; }
    if count > 1u { words.y = weights[first + TILE]; }
    if count > 2u { words = vec4u(words.xy, weights[first + 2u * TILE], weights[first + 3u * TILE]); }
    return words;
}

// From that byte of the unit's header on.
fn header(unit: u32, byte: u32) -> u32 {
    return weights[unit + (4u * (LOW_BITS + TOP_BITS) + byte / 4u) * TILE] >> (byte % 4u * 8u);
}

fn span_fields(unit: u32, first: u32, number: u32) -> vec2u {
    let both = header(unit, first + number * (32u / SPAN));
    return vec2u(both, both >> select(0u, 8u, SPAN == 16u)) & vec2u(255u);
}

fn load_group(unit: u32, number: u32) -> Group {
    let first = unit + number * (LOW_BITS + TOP_BITS) * TILE;
    var g = Group(some_words(first, LOW_BITS), vec4u(), vec2f(SCALE_BASE), vec2f());
    g.more = some_words(first + min(LOW_BITS, 4u) * TILE, select(TOP_BITS, 4u, LOW_BITS == 8u));
    var fields = vec2u();
    if HAS_FIELDS { fields = span_fields(unit, SCALES_AT, number); }
    if SCALING == 1u {  // a power of two, which as a float's exponent would be too large before it is halved
        g.scales = bitcast<vec2f>((max(fields, vec2u(1u)) - 1u) << vec2u(23u)) * (2.0 * SCALE_BASE);
    } else if SCALING == 2u {
        g.scales *= 256.0 * unpack2x16float((fields.x << 7u) | (fields.y << 23u));
    } else {
        let factors = unpack2x16float(header(unit, number * 32u / BLOCK * select(2u, 4u, HAS_MINS)));
        g.scales = factors.x * (SCALE_STEP * vec2f(fields) + SCALE_BASE);
        if HAS_MINS { g.offsets = vec2f(factors.y); }
        if HAS_MINS && HAS_FIELDS { g.offsets *= -vec2f(span_fields(unit, MINS_AT, number)); }
    }
    return g;
}

// No weight of the group is larger.
fn bound_of(g: Group) -> f32 {
    let codes = select(f32(1u << (LOW_BITS + TOP_BITS)), 256.0, HAS_LEVELS);
    let most = abs(g.scales) * max(CENTRE, codes - CENTRE) + abs(g.offsets);
    return max(max(most.x, most.y), 1e-30);
}

// Four codes' fields of `bits` bits, one from each byte.
fn plane(word: u32, bits: u32, i: u32) -> vec4u {
    return (vec4u(word) >> (vec4u(0u, 8u, 16u, 24u) + i * bits % 8u)) & vec4u((1u << bits) - 1u);
}

fn quad(g: Group, i: u32) -> vec4f {
    let word = i * LOW_BITS / 8u;
    var codes = plane(select(g.low, g.more, word >= 4u)[word % 4u], LOW_BITS, i);
    if TOP_BITS > 0u { codes |= plane(g.more[i * TOP_BITS / 8u], TOP_BITS, i) << vec4u(LOW_BITS); }
    if HAS_LEVELS {
        let odd = (codes & vec4u(4u)) != vec4u();
        let fours = select(select(vec4u(LEVELS0), vec4u(LEVELS1), odd), select(vec4u(LEVELS2), vec4u(LEVELS3), odd),
                           codes >= vec4u(8u));
        codes = (fours >> (codes % 4u * 8u)) & vec4u(255u);
    }
    return (vec4f(codes) - CENTRE) * g.scales[i / 4u] + g.offsets[i / 4u];
}
