import FoundationEssentials
import NetQueueCore
import NetQueueStorage
import NetQueueSystem

/// Chooses how to reach a token endpoint, given the URL and the options of the request that needs the token.
package typealias TokenTransfer =
    @Sendable (_ endpoint: RawURL, _ url: RawURL, _ original: TransferOptions) -> TransferOptions

/// Loads and updates one credential's record in a storage, and turns failures into a ``RequestError`` that names it.
struct CredentialHandle: Sendable {
    /// How long a refusal is reused, in milliseconds, so that a backlog does not ask the endpoint once for each job.
    private static let refusalLifetime = 60_000.0

    /// How error messages name it, as in `the credential "shop"`.
    let title: String
    let key: String
    let storage: any Storage
    /// The storage that holds the ``RefreshLease``.
    let leases: any Storage
    let time: any TimeSource
    /// The incarnation that it must have, if any.
    var incarnation: String?
    /// Whether it is known to have been set, so that a missing record is reported as damage.
    var isLost = false
    /// The record to use while the storage has none, which is how an app's credential starts.
    var initial: CredentialRecord?
    var tokenTransfer: TokenTransfer = { _, _, original in original }

    func load() async throws -> CredentialRecord {
        do {
            let data = try await storage.read(key)
            // A jar of thousands of cookies takes too long to decode on the event loop.
            return try await BlockingExecutor.compute(bytes: data?.count ?? 0) { try record(in: data) }
        } catch {
            throw requestError(error)
        }
    }

    /// Changes the record atomically and durably, and returns what it became.
    func modify(_ edit: @escaping @Sendable (inout CredentialRecord) -> Void) async throws -> CredentialRecord {
        do {
            return try await storage.modify(key) { data in
                var record = try record(in: data)
                edit(&record)
                data = record.data
                return record
            }
        } catch {
            throw requestError(error)
        }
    }

    func checkForRefusal(in record: CredentialRecord) throws {
        guard let known = record.refusal, abs(Double(time.now.milliseconds) - Double(known.time)) < Self.refusalLifetime
        else { return }
        throw refusal(known.cause)
    }

    func refusal(_ cause: String) -> RequestError { loginNeeded("could not be renewed: \(cause)") }

    func temporaryFailure(_ cause: String) -> RequestError {
        var error = RequestError(.offline, "\(title) cannot be renewed: \(cause)")
        error.cause = .tokenEndpoint
        return error
    }

    func loginNeeded(_ cause: String) -> RequestError { RequestError(.loginNeeded, "\(title) \(cause)") }

    func requestError(_ error: any Error) -> any Error {
        if error is RequestError || error is CancellationError { return error }
        if error.isDamage { return loginNeeded("is damaged; set it again") }
        if (error as? StorageError)?.kind == .wrongKey { return loginNeeded("cannot be read: \(error)") }
        return RequestError(.local, "\(title) cannot be read or saved: \(error)")
    }

    private func record(in data: Data?) throws -> CredentialRecord {
        guard let record = try data.map(CredentialRecord.init) ?? initial else {
            throw isLost ? requestError(RecordError.damaged) : loginNeeded("is not set")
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
