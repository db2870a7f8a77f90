import FoundationEssentials
import NetQueueCore
import NetQueueStorage
import NetQueueSystem

/// Chooses how to reach a token endpoint, given the URL and the options of the request that needs the token.
package typealias TokenTransfer =
    @Sendable (_ endpoint: RawURL, _ url: RawURL, _ original: TransferOptions) -> TransferOptions

/// The place of one credential in a storage. What goes wrong there becomes a ``RequestError`` that names it.
struct CredentialSlot: Sendable {
    /// How long a refused refresh is taken as the answer to others, so that a backlog does not ask once for each job.
    private static let refusalMemory = 60_000.0

    /// Starts a sentence about it, as in `the credential "shop"`.
    let title: String
    let key: String
    let storage: any Storage
    /// Where refreshes take their lease.
    let leases: any Storage
    let time: any TimeSource
    /// The incarnation that it must have, if any.
    var incarnation: String?
    /// Whether it is known to have been set, so that its absence is damage.
    var isLost = false
    /// What it is while the storage has nothing under the key.
    var initial: CredentialRecord?
    var tokenTransfer: TokenTransfer = { _, _, original in original }

    func load() async throws -> CredentialRecord {
        do {
            return try record(in: await storage.read(key))
        } catch {
            throw explaining(error)
        }
    }

    /// Changes the record atomically and durably, and returns what it became.
    @discardableResult
    func modify(_ edit: @escaping @Sendable (inout CredentialRecord) -> Void) async throws -> CredentialRecord {
        do {
            return try await storage.modify(key) { data in
                var record = try record(in: data)
                edit(&record)
                data = record.data
                return record
            }
        } catch {
            throw explaining(error)
        }
    }

    func checkForRefusal(in record: CredentialRecord) throws {
        guard let known = record.refusal, abs(Double(time.now.milliseconds) - Double(known.time)) < Self.refusalMemory
        else { return }
        throw refusal(known.cause)
    }

    func refusal(_ cause: String) -> RequestError { loginNeeded("could not be renewed: \(cause)") }

    func setback(_ cause: String) -> RequestError { RequestError(.offline, "\(title) cannot be renewed: \(cause)") }

    func loginNeeded(_ cause: String) -> RequestError { RequestError(.loginNeeded, "\(title) \(cause)") }

    func explaining(_ error: any Error) -> any Error {
        if error is RequestError || error is CancellationError { return error }
        if error.isDamage { return loginNeeded("is damaged; set it again") }
        if (error as? StorageError)?.kind == .wrongKey { return loginNeeded("cannot be read: \(error)") }
        return RequestError(.local, "\(title) cannot be read or saved: \(error)")
    }

    private func record(in data: Data?) throws -> CredentialRecord {
        guard let record = try data.map(CredentialRecord.init) ?? initial else {
            throw isLost ? explaining(RecordError.damaged) : loginNeeded("is not set")
        }
        guard incarnation == nil || incarnation == record.incarnation else {
            throw loginNeeded(
                "was removed after the request was made, and the one now of that name may be another person's")
        }
        return record
    }
}

extension Error {
    var isDamage: Bool { (self as? StorageError)?.kind == .damaged || self as? RecordError == .damaged }
}
