extension RequestQueue {
    /// Where an embedded queue keeps its jobs.
    public struct Store: Sendable {
        let open: @Sendable (any TimeSource) throws -> sending any JobStore

        /// A SQLite database in the folder at `path`, which is created if need be.
        public static func sqlite(path: String) -> Store { Store { try SQLiteJobStore(folder: path, time: $0) } }

        /// A file for each job in the folder at `path`, for up to 100,000 jobs.
        public static func files(path: String) -> Store { Store { try FileJobStore(folder: path, time: $0) } }

        /// Memory. Its jobs are lost when the queue closes.
        public static let transient = Store { try SQLiteJobStore.inMemory(time: $0) }
    }

    /// Opens a queue in the folder at `path`, and delivers its jobs from this process until it is closed.
    public static func embedded(path: String, clients: [Client] = []) async throws -> RequestQueue {
        try await embedded(store: .sqlite(path: path), clients: clients)
    }

    /// Opens a queue on any store. If another process has it open, this waits briefly and then throws.
    public static func embedded(store: Store, clients: [Client] = [], time: (any TimeSource)? = nil) async throws
        -> RequestQueue
    {
        let backend = try await queueing {
            try await EmbeddedBackend(store: store, clients: clients, time: time ?? SystemTime())
        }
        return RequestQueue(backend: backend)
    }
}
