import NetQueueCore
import NetQueueHTTPServer
import NetQueueJobs

/// How a write starts out.
enum WritePlan: Equatable {
    /// Straight to the server, past any backlog, and never into the queue.
    case sendOnly
    /// To the server unless its lane has a backlog, and into the queue if the server is out of reach.
    case sendOrQueue
    /// Into the queue, and from there to the server. The caller waits this long for its answer.
    case queueAndWait(Duration)
    case queue

    init(path: String, headers: Headers, options: JobOptions, settings: GatewaySettings) throws(HTTPProblem) {
        let needsQueue = options.delay != nil || options.at != nil || options.after != nil || options.publicOnly
        guard settings.queue.cover(path), !settings.neverQueue.cover(path) else {
            if needsQueue {
                throw HTTPProblem(
                    status: 400, detail: "this path is never queued, so its writes cannot be made to wait")
            }
            self = .sendOnly
            return
        }
        if needsQueue || headers.prefersAsync || settings.queueAfter == .zero {
            self = .queue
        } else {
            self = settings.queueAfter.map(WritePlan.queueAndWait) ?? .sendOrQueue
        }
    }
}

/// What becomes of a write that may be queued, when sending it brought no answer.
enum UnansweredWrite: Equatable {
    case queue(mayHaveBeenSeen: Bool)
    case fail

    /// `options` are the caller's, from before a key was made up.
    init(after error: RequestError, method: HTTPMethod, options: JobOptions, settings: GatewaySettings) {
        let mayRepeat =
            !options.atMostOnce
            && (method.isIdempotent || options.key != nil || settings.resendUnanswered || error.kind == .portal)
        let canWait = error.isOutOfReach || error.kind == .loginNeeded
        self = canWait && (mayRepeat || !error.mayHaveBeenSent) ? .queue(mayHaveBeenSeen: error.mayHaveBeenSent) : .fail
    }
}

extension Headers {
    /// Whether `Prefer` holds `respond-async` (RFC 7240, section 4.1).
    var prefersAsync: Bool { preferences.contains(where: Self.isAsync) }

    /// Removes that preference once it is met, so that the server gives the job its real answer.
    mutating func removeAsyncPreference() {
        guard prefersAsync else { return }
        let others = preferences.filter { !Self.isAsync($0) }
        self["Prefer"] = others.isEmpty ? nil : others.joined(separator: ",").trimmed
    }

    private var preferences: [String] { self["Prefer"]?.fields(separatedBy: ",") ?? [] }

    private static func isAsync(_ preference: String) -> Bool {
        (preference.cut(at: ";")?.before ?? preference).trimmed.equalsIgnoringCase("respond-async")
    }
}
