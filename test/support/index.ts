export * from './eventually.js';
export * from './layouts.js';
export * from './needs.js';
export * from './network.js';
export * from './paths.js';
export * from './program.js';
export * from './router.js';
export * from './scope.js';
