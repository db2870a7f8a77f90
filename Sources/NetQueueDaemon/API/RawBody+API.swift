import FoundationEssentials
import NetQueueCore
import NetQueueHTTPServer

extension RawBody {
    /// The whole of a small body, or a 413.
    func collectForAPI(upTo limit: Int) async throws -> Data {
        do {
            return try await collect(upTo: limit)
        } catch let error as RequestError where error.kind == .tooLarge {
            throw HTTPProblem(status: 413, detail: error.message)
        }
    }
}
