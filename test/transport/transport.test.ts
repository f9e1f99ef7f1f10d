import { describe } from 'vitest';
import { testSanitized } from './sanitized.js';

describe.concurrent('the transport alone', () => testSanitized('transport'));
