/** The kernel's rdma_cm, for peers that have no Verbway. Event types are those of `CmEventType` and rdma_cma.h. */

export interface KernelAddress {
  /** In the form of a GID. */
  ip: Uint8Array;
  port: number;
}

/** From the sender's point of view. */
export interface KernelParameters {
  qpNum: number;
  responderResources: number;
  initiatorDepth: number;
  flowControl: number;
  retryCount: number;
  rnrRetryCount: number;
  srq: boolean;
  privateData: Buffer;
}

export interface KernelCmEvent<Path> {
  type: number;
  status: number;
  id: number;
  /** Of a request, whose `id` is new. */
  listener: number;
  /** The id's, once it has one. */
  device: string;
  port: number;
  peer: KernelAddress;
  parameters: KernelParameters;
  /** Of a request or a response, unless its connection has ended already. */
  path?: Path;
}

/** Its ids have no QP. A call that fails throws, and none waits for the network. */
export interface KernelCm<Path> {
  readonly fd: number;
  /** Call it when `fd` is readable. An id that is being destroyed may still have some. */
  takeEvents(): KernelCmEvent<Path>[];
  /** These two make an id. */
  resolve(source: KernelAddress | undefined, target: KernelAddress, trafficClass: number): number;
  listen(address: KernelAddress, trafficClass: number): number;
  resolveRoute(id: number): void;
  connect(id: number, parameters: KernelParameters): void;
  accept(id: number, parameters: KernelParameters): void;
  reject(id: number, parameters: KernelParameters): void;
  establish(id: number): void;
  disconnect(id: number): void;
  destroy(id: number): Promise<void>;
}
