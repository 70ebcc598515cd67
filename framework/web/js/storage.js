// What the page remembers between visits. It is kept in this browser alone, and never holds a recording.

/** @template Value */
export class Stored {
  /** @param {string} name @param {Value} initial */
  constructor(name, initial) {
    this.key = `speechtask-tutor-${name}`;
    this.initial = initial;
    /** For this visit, where the browser refuses storage. @type {Value | null} */
    this.unsaved = null;
  }

  /** @returns {Value} */
  get value() {
    try {
      return this.unsaved ?? JSON.parse(localStorage.getItem(this.key) ?? "null") ?? this.initial;
    } catch {
      return this.initial;
    }
  }

  set value(value) {
    try {
      if (value === this.initial) localStorage.removeItem(this.key);
      else localStorage.setItem(this.key, JSON.stringify(value));
      this.unsaved = null;
    } catch {
      this.unsaved = value;
    }
  }

  clear() {
    this.value = this.initial;
  }
}
