import Synchronization

extension BlockingExecutor {
    /// Parsing or hashing more bytes than this takes too long for the event loop.
    package static let largeInput = 16 << 10

    private static let forComputing = Mutex<BlockingExecutor?>(nil)

    /// Runs a long computation on the process's thread for those, so that the event loop goes on accepting jobs. They
    /// run one at a time, which also bounds the memory that they take together.
    package static func compute<Value: Sendable>(_ work: @escaping @Sendable () throws -> Value) async throws -> Value {
        let executor = try forComputing.withLock { instance in
            let executor = try instance ?? BlockingExecutor(name: "netqueue-cpu")
            instance = executor
            return executor
        }
        return try await executor.run(work)
    }

    /// The same for work on `bytes` of input. If they are few it runs here, which saves two changes of thread.
    package static func compute<Value: Sendable>(bytes: Int, _ work: @escaping @Sendable () throws -> Value)
        async throws
        -> Value
    {
        bytes > largeInput ? try await compute(work) : try work()
    }
}
