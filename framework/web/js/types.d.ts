// The shapes that pass between the exporter, the worker and the page.

export interface NumberTables {
  form: string;
  letters: string;
  smallDigits: string;
  rules: { pattern: string; reading: string | null; before: string; ascending: boolean }[];
  names: Record<string, string>;
  otherReadings: Record<string, string>;
}

export interface ReadingTables {
  characters: Record<string, string>;
  plainWords: string;
  words: Record<string, string>;
  syllables: string[];
  interjections: Record<string, string>;
  alone: Record<string, string[]>;
  anywhere: Record<string, string[]>;
  grammar: Record<string, string>;
  context: [pattern: string, reading: string][];
  numbers: NumberTables;
  fullEr: string;
  beforePlainYi: string;
  afterPlainYi: string;
  maxCharacters: number;
}

export interface ScoringTables {
  tokens: string[];
  blank: number;
  parts: (string[] | null)[];
  families: (string[] | null)[];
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
}

/** A syllable of the text, or with no unit a word whose reading is not known. */
export interface Word {
  written: string;
  unit: Unit | null;
  /** The dictionary's readings of its character. */
  readings: string[];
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
  expected: string;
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
}
