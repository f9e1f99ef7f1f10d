/** Values by a key that several may share, each group in the order of its additions. */
export class Groups<Key, Value> {
  readonly #groups = new Map<Key, Set<Value>>();

  of(key: Key): Value[] {
    return [...(this.#groups.get(key) ?? [])];
  }

  sizeOf(key: Key): number {
    return this.#groups.get(key)?.size ?? 0;
  }

  add(key: Key, value: Value): void {
    this.#groups.set(key, (this.#groups.get(key) ?? new Set()).add(value));
  }

  delete(key: Key, value: Value): void {
    const group = this.#groups.get(key);
    if (group?.delete(value) && group.size === 0) this.#groups.delete(key);
  }
}
