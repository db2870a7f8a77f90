import FoundationEssentials
import NetQueueCore
import NetQueueStorage
import NetQueueSystem

/// A lock between the processes that share a storage, which can be held across a request.
///
/// Its holder keeps changing its value. One that stands still has lost its holder and is taken over, so no two clocks
/// are ever compared.
struct Lease: Sendable {
    let storage: any Storage
    let key: String
    /// How long a value must stand still.
    var patience = Duration.seconds(8)

    func holding<Value: Sendable>(
        isolation: isolated (any Actor)? = #isolation, _ body: () async throws -> Value
    ) async throws -> Value {
        let holder = Entropy.bytes(16)
        try await acquire(as: holder)
        let heartbeat = Task(executorPreference: EventLoop.background) {
            while true {
                try await SystemTime().sleep(for: patience / 8)
                await replace(heldBy: holder, with: holder + Entropy.bytes(8))
            }
        }
        let result: Result<Value, any Error>
        do { result = .success(try await body()) } catch { result = .failure(error) }
        heartbeat.cancel()
        await replace(heldBy: holder, with: nil)
        return try result.get()
    }

    private func acquire(as holder: Data) async throws {
        var watched: (value: Data, since: ContinuousClock.Instant)?
        while true {
            let abandoned = watched.flatMap { $0.since.duration(to: .now) > patience ? $0.value : nil }
            guard let current = try await take(as: holder, from: abandoned) else { return }
            if current != watched?.value { watched = (current, .now) }
            try await SystemTime().sleep(for: .milliseconds(25))
        }
    }

    /// Returns the value of whoever else holds the lease, or nil once it is ours.
    private func take(as holder: Data, from abandoned: Data?) async throws -> Data? {
        do {
            return try await storage.modify(key) { value in
                guard value == nil || value == abandoned else { return value }
                value = holder
                return nil
            }
        } catch let error as StorageError where error.kind == .damaged {
            try await storage.write(holder, for: key)
            return nil
        }
    }

    /// A failure here only lets the lease lapse, and must not cost the holder what it has gained meanwhile.
    private func replace(heldBy holder: Data, with new: Data?) async {
        try? await storage.update(key, durability: .durable) { $0?.starts(with: holder) == true ? new : $0 }
    }
}
