import Synchronization

extension BlockingExecutor {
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
}
