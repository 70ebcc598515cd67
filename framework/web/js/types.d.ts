// The shapes that pass between the exporter, the worker and the page.

export interface NumberTables {
  form: string;
  letters: string;
  rules: { pattern: string; reading: string | null; before: string; ascending: boolean }[];
  names: Record<string, string>;
}

/** The docstrings of framework/text/mandarin_dictionary.py and mandarin_context.py describe these. */
export interface DictionaryTables {
  characters: Record<string, string>;
  simplified: [traditional: string, simplified: string];
  alone: Record<string, string>;
  words: Record<string, string[]>;
  taiwan: Record<string, string>;
  rules: { pattern: string; reading: string; is_sure: boolean; within_words: boolean }[];
  freeVariants: Record<string, string[]>;
  maxWordLength: number;
  rareCost: number;
  doubtCost: number;
  usual: string;
}

export interface SandhiRule {
  pattern: string;
  shown: string;
  accepted: string;
  reason: string;
}

export interface ReadingTables {
  dictionary: DictionaryTables;
  layout: {
    unspoken: [pattern: string, minCount: number][];
    otherScript: string;
    unfolded: string;
    plainForms: Record<string, string>;
    piece: string;
  };
  numbers: NumberTables;
  erhua: { token: string; ending: string; lost: string };
  sandhi: SandhiRule[];
  syllables: string[];
  fromDigits: Record<string, string>;
  minGlossFit: number;
  messages: Record<string, string>;
  maxWordLetters: number;
  maxCharacters: number;
}

export interface SilenceTables {
  marginSeconds: number;
  blockFrames: number;
  digitalSeconds: number;
  faint: number;
  faintSeconds: number;
  aboveNoiseDb: number;
  belowPeakDb: [most: number, least: number];
  steadyDb: number;
}

export interface ScoringTables {
  tokens: string[];
  blank: number;
  parts: (string[] | null)[];
  families: (string[] | null)[];
  rhymes: (string | null)[];
  weights: number[];
  errorNames: string[];
  /** For each aspect and for omission: slope, intercept and threshold. */
  calibration: number[][];
  mismatchBelow: number;
  rate: number;
  stride: number;
  window: number;
  overlap: number;
  maxSeconds: number;
  silence: SilenceTables;
  // Constants that are explained where framework/api/site_data.py takes them from.
  shortText: number;
  minFamilyShare: number;
  sureBlank: number;
  unitsADigit: number;
  pairGain: number;
  tieBreak: number;
  maxOdds: number;
  furtherError: number;
  unsureBelow: number;
  minReadingShare: number;
  maxAbsence: number;
  maxReach: number;
  quietDb: number;
  negligible: number;
  floor: number;
  neighbourhood: number;
}

/** Constants of framework/data/audio.py and decoding/scale.py. */
export interface DecodingTables {
  cancelled: number;
  overload: number;
  overloadedShare: number;
  integerScales: number[];
  headroom: number;
}

export interface Asset {
  path: string;
  bytes: number;
}

export interface Manifest {
  page: string[];
  model: Asset;
  runtime: Asset;
  tables: Asset;
}

export interface Unit {
  token: string;
  alsoRight: string[];
  /** It ends in the suffix r, which the token leaves out: show it with withMark(token, isErhua). */
  isErhua: boolean;
}

/** A syllable of the text, or with no unit a word whose reading is not known. */
export interface Word {
  written: string;
  unit: Unit | null;
  /** The dictionary's readings of its character. */
  readings: string[];
  /** Where sandhi changed its tone: the reading before that, and a sentence that says why. */
  sandhi: { from: string; reason: string } | null;
  /** Whether punctuation or a new line follows. */
  endsPhrase: boolean;
}

/** Readings that the learner chose, by the word's place in the text. */
export type Corrections = Record<number, string>;

export interface Clip {
  samples: Float32Array<ArrayBuffer>;
  rate: number;
}

export interface Span {
  token: number;
  start: number;
  end: number;
  probability: number;
}

export interface Verdict {
  heard: string | null;
  score: number;
  errors: string[];
  verdict: "good" | "unsure" | "wrong";
}

export interface UnitResult extends Verdict {
  /** Of a character's readings that pass, the one that was said. */
  expected: string;
  isErhua: boolean;
  /** Another syllable altogether was said: its errors deserve no hint, and are no weak sounds. */
  isOtherWord: boolean;
  /** Initial, final and tone. */
  expectedParts: string[];
  heardParts: string[] | null;
  start: number;
  end: number;
  /** Semitones every 10 ms from start to end, with NaN where there is no voice. */
  pitch: number[];
}

export interface Assessment {
  status: "ok" | "no_speech" | "mismatch";
  score: number;
  words: { written: string; unit: UnitResult | null }[];
  /** Syllables that were said and are not in the text. beforeWord is the number of words for one at the end. */
  added: { heard: string; beforeWord: number; start: number; end: number }[];
}
