import FoundationEssentials
import NetQueueCore
import NetQueueHTTPServer
import NetQueueJobs

/// The pages that a person gets where a program would get JSON: no copy while offline, a form that was queued, and a
/// form that was not.
enum NoticePages {
    static let queuedPath = JobsEndpoint.root + "/queued"

    /// For a page of which there is no copy. `custom` is the upstream's `offline_page`.
    static func offline(custom: Data?) -> RawResponse {
        if let custom { return RawResponse(html: custom, status: 504) }
        let text: HTML = """
            <p>The server cannot be reached, and this device has no copy of this page.</p>
            <p class="faint">Pages that were opened here before may still work.</p>
            """
        let retry: HTML = #"<button class="primary" id="reload">Try again</button>"#
        return notice("You are offline", tone: "wait", text, actions: "\(retry)\(backButton)").response(status: 504)
    }

    /// For a form that was neither answered nor queued.
    static func notSent(_ problem: HTTPProblem, mayHaveActed: Bool) -> RawResponse {
        let text: HTML =
            if mayHaveActed {
                "The form was sent, but no answer came. The server may have acted on it, so check before you send it again."
            } else if problem.status == 504 {
                "The server cannot be reached, and this form cannot wait for it. Nothing was sent or saved."
            } else {
                "The form could not be sent or saved."
            }
        let title = mayHaveActed ? "No answer" : problem.status == 504 ? "You are offline" : "Not saved"
        let body: HTML = #"<p>\#(text)</p><p class="faint">\#(text: problem.detail)</p>"#
        return notice(title, tone: "bad", body, actions: backButton).response(status: problem.status)
    }

    /// Where a queued form is sent on to. `back` is the path of the page that had the form.
    static func queuedLocation(of job: JobID, back: String?) -> String {
        let parameters = [(name: "job", value: job.description)] + (back.map { [(name: "back", value: $0)] } ?? [])
        return queuedPath + "?" + parameters.urlEncoded
    }

    /// The page at ``queuedLocation(of:back:)``. `state` is nil if the caller may not see the job, as when the browser
    /// keeps its login to the app's own paths.
    static func queued(state: JobState?, back: String?) -> RawResponse {
        let link: HTML =
            #"<a class="primary" href="\#(text: back?.isLocalPath == true ? back ?? "/" : "/")">Continue</a>"#
        let page: Page =
            switch state {
            case .delivered:
                notice(
                    "Sent", tone: "good", "<p>The form was queued, and has now reached the server.</p>", actions: link)
            case .failed, .cancelled:
                notice(
                    "Not sent", tone: "bad", "<p>The form was queued, but it failed or was cancelled.</p>",
                    actions: link)
            case .waiting, .running, .held, nil:
                notice(
                    "Saved", tone: "good",
                    """
                    <p>The form is queued on this device, and will be sent as soon as the server can take it.</p>
                    <p class="faint">There is no need to send it again.</p>
                    """, actions: link)
            }
        return page.response(status: 200)
    }

    private static var backButton: HTML { #"<button id="back">Back</button>"# }

    private static func notice(_ title: String, tone: String, _ text: HTML, actions: HTML) -> Page {
        Page(
            title: title,
            body: """
                <main class="card notice \(text: tone)">
                <h1>\(text: title)</h1>
                \(text)
                <div class="actions">\(actions)<a href="\(text: JobsEndpoint.root)/">See what is waiting</a></div>
                </main>
                """,
            script: """
                document.getElementById("reload")?.addEventListener("click", () => location.reload());
                document.getElementById("back")?.addEventListener("click", () => history.back());
                """)
    }
}

extension ServerRequest {
    /// Whether a browser is going to show the response as a page. One that is too old to say so in `Sec-Fetch-Mode` is
    /// known by its `Accept`; `text/html` alone would not do, since some HTTP libraries send that.
    var isNavigation: Bool {
        if let mode = headers["Sec-Fetch-Mode"] { return mode == "navigate" }
        guard let accept = headers[.accept], accept.hasPrefix("text/html") else { return false }
        return accept.contains("application/xhtml+xml") || headers.contains("Upgrade-Insecure-Requests")
    }

    /// Whether this is a navigation, or a POST whose body may be a form's.
    var isForm: Bool {
        let formTypes = [nil, "application/x-www-form-urlencoded", "multipart/form-data"]
        return isNavigation || (method == .post && formTypes.contains(headers.mediaType))
    }
}

extension String {
    /// Whether a browser would take this for a path on the same origin. It reads "//" and "/\" as the start of a host.
    package var isLocalPath: Bool {
        utf8.first == UInt8(ascii: "/") && !hasBytePrefix("//") && !hasBytePrefix("/\\")
            && allBytes { $0 > 0x20 && $0 < 0x7f }
    }
}
