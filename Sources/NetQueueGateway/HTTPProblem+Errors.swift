import NetQueueCache
import NetQueueCore
import NetQueueHTTPServer
import NetQueueJobs
import NetQueueStorage
import NetQueueSystem

extension HTTPProblem {
    /// What to tell a caller about an error from the queue or its store.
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

    /// Why a request could not be relayed.
    init(unrelayed error: RequestError) {
        let status = error.isOutOfReach ? 504 : error.kind == .invalidRequest ? 400 : 502
        self.init(status: status, detail: error.description)
    }

    /// The reply to a read that could not be relayed.
    package static func response(toFailedRead error: RequestError) -> RawResponse {
        var error = error
        if error.isOutOfReach, error.request?.cachePolicy != .offline {
            error.message += "; no usable copy is cached"
        }
        var response = HTTPProblem(unrelayed: error).response
        response.headers.append(CacheStatus.unavailable.header())
        return response
    }
}
