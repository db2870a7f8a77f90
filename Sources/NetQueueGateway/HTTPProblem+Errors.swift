import NetQueueCache
import NetQueueCore
import NetQueueHTTPServer
import NetQueueJobs
import NetQueueStorage
import NetQueueSystem

extension HTTPProblem {
    /// The status and message for an error from the queue or its store. The socket API uses the same ones.
    package init(fromQueue error: any Error) {
        let status: Int? =
            switch error {
            case QueueError.noSuchJob, QueueError.noResponse: 404
            case QueueError.conflict: 409
            case QueueError.gone, RecordError.damaged: 410
            case QueueError.tooLarge: 413
            case QueueError.full: 507
            case QueueError.stopped, is SQLiteError, is SystemError, is StoreUnavailable, is RecordError: 503
            case let error as StorageError where error.kind == .unavailable: 503
            default: nil
            }
        self = status.map { HTTPProblem(status: $0, detail: "\(error)") } ?? HTTPProblem(error)
    }

    /// The status and message for an error from a ``Relay``.
    init(fromRelay error: RequestError) {
        let status = error.isOutOfReach ? 504 : error.kind == .invalidRequest ? 400 : 502
        self.init(status: status, detail: error.description)
    }

    /// The response to a read that neither the server nor the cache could answer.
    package static func response(toFailedRead error: RequestError) -> RawResponse {
        var error = error
        if error.isOutOfReach, error.request?.cachePolicy != .offline {
            error.message += "; no usable copy is cached"
        }
        var response = HTTPProblem(fromRelay: error).response
        response.headers.append(CacheStatus.unavailable.header())
        return response
    }
}
