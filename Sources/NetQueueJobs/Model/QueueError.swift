import NetQueueCore
import NetQueueSystem

/// Why the queue refused something. Nothing was changed. Bad input is an `InputError` instead.
package enum QueueError: Error, Equatable, CustomStringConvertible {
    case noSuchJob(String)
    case noResponse(JobID)
    /// The job's state, or a job with the same key, does not allow it.
    case conflict(String)
    /// A body that is no longer kept.
    case gone(String)
    case tooLarge(String)
    case full(String)
    case stopped

    package static let diskFull = QueueError.full("the disk is full; free some space, and jobs will be accepted again")
    static let bodyTooLarge = QueueError.tooLarge(
        "the body is larger than the limit of \(Limits.requestBody.asByteSize)")

    package var description: String {
        switch self {
        case .noSuchJob(let id): "there is no job \(id.quoted)"
        case .noResponse(let id): "job \(id) has no response"
        case .conflict(let message), .gone(let message), .tooLarge(let message), .full(let message): message
        case .stopped: "the queue is stopping"
        }
    }
}

extension Error {
    /// Whether the queue declined a change, as opposed to the store failing.
    var isRefusal: Bool { self is QueueError || self is InputError }

    /// Whether a file or a database could not be written for want of space.
    package var meansDiskFull: Bool {
        (self as? SystemError)?.isDiskFull == true || (self as? SQLiteError)?.isDiskFull == true
    }
}

extension Optional {
    package func orThrow(_ error: @autoclosure () -> any Error) throws -> Wrapped {
        guard let self else { throw error() }
        return self
    }
}
