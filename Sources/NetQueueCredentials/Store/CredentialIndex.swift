import FoundationEssentials
import NetQueueStorage
import NetQueueSystem

/// ``CredentialStore``'s stored list of each credential's name and incarnation. It holds no secret.
///
/// It distinguishes a lost credential from one never set, and lets a damaged one keep its jobs when it is set again.
struct CredentialIndex: Sendable {
    private static let prefix = "incarnation/"
    private static let version = 1

    let storage: any Storage

    func names() async throws -> [Data] { try await storage.names(after: Self.prefix) }

    /// Returns nil if the name is not listed, or if its entry here is damaged.
    func incarnation(of name: String) async throws -> String? {
        do {
            guard let data = try await storage.read(Self.prefix + name) else { return nil }
            var reader = try RecordReader(checked: data, version: Self.version)
            return try reader.string()
        } catch let error where error.isDamage {
            return nil
        }
    }

    func add(_ name: String, incarnation: String) async throws {
        if try await self.incarnation(of: name) == incarnation { return }
        var writer = RecordWriter(version: Self.version)
        writer.write(incarnation)
        try await storage.write(writer.checkedData, for: Self.prefix + name)
    }

    func remove(_ name: String) async throws { try await storage.remove(Self.prefix + name) }
}

extension Storage {
    /// What follows `prefix` in each key that has it.
    func names(after prefix: String) async throws -> [Data] {
        try await entries(withPrefix: prefix).map { Data($0.key.utf8.dropFirst(prefix.utf8.count)) }
    }
}
