/** The walks of walk.h, and what kernel Soft-RoCE answered in them. */
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { built, ROOT } from '../support/paths.js';

const SEED = 1;
const EPISODES = { states: 400, objects: 400, transfer: 300 };
export type Walk = keyof typeof EPISODES;
export const WALKS = Object.keys(EPISODES) as Walk[];

export const walkCommand = (walk: Walk) => [built('verbs-walk'), walk, String(SEED), String(EPISODES[walk])];

export function episodesOf(transcript: string) {
  return transcript
    .trim()
    .split('\n\n')
    .map((episode) => episode.split('\n').map((line) => line.split(/ => ?/) as [call: string, outcome: string]));
}

/** A record has a line of outcomes for each episode. The calls follow from the seed. */
export const recordFile = (walk: Walk) => join(ROOT, 'test/applications/kernel-walks', `${walk}.txt`);
export const asRecord = (transcript: string) =>
  episodesOf(transcript)
    .map((episode) => `${episode.map(([, outcome]) => outcome).join('|')}\n`)
    .join('');
export const recorded = (walk: Walk) => readFileSync(recordFile(walk), 'utf8');
