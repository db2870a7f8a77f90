import NetQueueCore
import NetQueueJobs

/// The page at `/.netqueue/`. It is rendered here, and its script fetches it again to keep it up to date.
struct QueuePage {
    let overview: QueueOverview
    let isOnline: Bool
    let caller: CallerResolver.Caller
    let source: IdentitySource?

    var response: RawResponse {
        let body: HTML = """
            <main>\(header)\(failed)\(waiting)</main>
            <p id="error" class="card" role="alert" hidden></p>
            \(signIn)
            <nav class="actions"><a href="/">Back</a></nav>
            """
        return Page(title: "Queued changes", body: body, script: Self.script).response(status: 200)
    }

    private var header: HTML {
        let text: String =
            switch overview.destination {
            case .paused: "Sending has been paused. Changes are kept on this device."
            case .portal: "The network wants a sign-in. Changes are kept on this device until then."
            case _ where !isOnline: "Changes are kept on this device, and sent when the server is back."
            case _ where overview.needsLogin && caller.login != nil && !caller.hasJoinedName:
                "The login that these changes were made with has ended. They are kept until an operator sends them."
            case _ where overview.needsLogin: "Sign in to the app again, and the waiting changes will be sent."
            case .failing, .throttled: "The server is busy or has a fault. Changes are tried again by themselves."
            default: "Changes go straight to the server."
            }
        let isWell = isOnline && overview.destination == .online && !overview.needsLogin
        let name = caller.login.flatMap { $0.isNameReadable ? $0.name : nil }.map { name -> HTML in
            let decoded = String(decoding: name.utf8.percentDecoded, as: UTF8.self)
            let limit =
                caller.hasJoinedName ? "" : " that were made with this login, which the server has not confirmed"
            return #"<p class="faint">Showing the changes of <b>\#(text: decoded)</b>\#(text: limit).</p>"#
        }
        let nobody: HTML = #"<p class="faint">Showing only changes that were made without a login.</p>"#
        return """
            <header class="\(text: isWell ? "good" : "wait")">
            <h1>\(text: isOnline ? "Online" : "Offline")</h1>
            <p>\(text: text)</p>\(source != nil && caller.login == nil ? nobody : name)
            </header>
            """
    }

    private var failed: HTML? {
        if overview.failed.isEmpty { return nil }
        let rows = overview.failed.map { failure -> HTML in
            let job = failure.job
            let answer = failure.answer.map { text -> HTML in "<samp>\(text: text)</samp>" }
            let doubt: HTML = #"<p class="warning">The server may have acted on this already.</p>"#
            let reason = job.note ?? job.reason?.rawValue ?? ""
            return row(job, #"<p class="reason">\#(text: reason)</p>\#(answer)\#(job.mayHaveBeenSeen ? doubt : nil)"#)
        }
        let count = "\(rows.count)\(overview.hasMoreFailed ? " or more" : "")"
        return #"<section id="failed"><h2>\#(text: count) failed</h2><ul class="card">\#(each: rows)</ul></section>"#
    }

    private var waiting: HTML {
        if overview.waiting.isEmpty {
            let heading: HTML? = overview.failed.isEmpty ? nil : "<h2>Waiting</h2>"
            return #"\#(heading)<p class="card empty faint">Nothing is waiting.</p>"#
        }
        var rows = overview.waiting.map { job in
            row(job, Self.delay(of: job).map { #"<p class="faint">\#(text: $0)</p>"# })
        }
        let more = overview.waitingCount - rows.count
        if more > 0 { rows.append(#"<li class="faint">and \#(text: String(more)) more</li>"#) }
        let count = String(max(overview.waitingCount, overview.waiting.count))
        return #"<section id="waiting"><h2>\#(text: count) waiting</h2><ul class="card">\#(each: rows)</ul></section>"#
    }

    /// Why a job waits, if that is more than the heading says.
    private static func delay(of job: QueuedJob) -> String? {
        if job.state == .held { return "An operator is holding it back." }
        guard let last = job.history.last else { return nil }
        return
            "Tried \(job.attempts.counting("time")); last, \(last.error ?? "the server answered \(last.status ?? 0)")"
    }

    private func row(_ job: QueuedJob, _ details: HTML?) -> HTML {
        let retry: HTML = #"<button class="primary" data-action="retry">Retry</button>"#
        let time = RFC3339.format(job.createdAt)
        return """
            <li data-job="\(text: job.id.description)" data-seen="\(text: String(job.mayHaveBeenSeen))">
            <div><b>\(text: job.method.rawValue) \(text: job.path.maskingQuery)</b>
            <time class="faint" datetime="\(text: time)">\(text: time)</time>\(details)</div>
            <div class="actions">\(job.state == .failed ? retry : nil)<button data-action="cancel">Cancel</button></div>
            </li>
            """
    }

    /// An app that adds `Authorization` in its own script leaves the browser with no login to send here.
    private var signIn: HTML? {
        guard source == .basic, caller.login == nil else { return nil }
        return """
            <form class="card">
            <b>See your own changes</b>
            <p class="faint">Give the name and password that you use in the app. They are forgotten when you leave.</p>
            <div class="actions">
            <input name="user" placeholder="Name" aria-label="Name" autocomplete="off" autocapitalize="none" required>
            <input name="password" type="password" placeholder="Password" aria-label="Password" autocomplete="off">
            <button class="primary">Show</button>
            </div>
            </form>
            """
    }

    private static let script: HTML = """
        const main = document.querySelector("main");
        const error = document.getElementById("error");
        const headers = {};
        let shown = main.innerHTML;
        let latest = 0;

        function localizeTimes() {
          for (const element of main.querySelectorAll("time")) {
            const date = new Date(element.dateTime);
            const day = date.toDateString() === new Date().toDateString() ? {} : { day: "numeric", month: "short" };
            element.textContent = date.toLocaleString([], { ...day, hour: "numeric", minute: "2-digit" });
          }
        }

        function report(text, source) {
          if (!text && error.dataset.source !== source) return;
          error.dataset.source = source;
          error.textContent = text;
          error.hidden = !text;
        }

        async function call(path, method) {
          const response = await fetch(location.origin + "/.netqueue/" + path, { method, headers, cache: "no-store" });
          if (!response.ok) throw new Error((await response.json()).detail);
          return response.text();
        }

        async function refresh() {
          const turn = ++latest;
          try {
            const page = new DOMParser().parseFromString(await call("", "GET"), "text/html");
            const fresh = page.querySelector("main");
            report("", "refresh");
            // An unchanged page is left alone, so that a finger or the keyboard's focus keeps its button.
            if (turn !== latest || fresh.innerHTML === shown) return;
            shown = fresh.innerHTML;
            main.replaceChildren(...fresh.childNodes);
            localizeTimes();
          } catch {
            report("This page is out of date: the queue on this device does not answer.", "refresh");
          }
        }

        function question(action, mayHaveActed) {
          if (action === "retry") {
            return mayHaveActed && "The server may have acted on this already, so it could happen twice. Send it again?";
          }
          return "Cancel this change for good?" + (mayHaveActed ? " The server may have acted on it already." : "");
        }

        main.addEventListener("click", async ({ target }) => {
          const action = target.dataset.action;
          if (!action) return;
          const { job, seen } = target.closest("li").dataset;
          const text = question(action, seen === "true");
          if (text && !confirm(text)) return;
          try {
            await call(`jobs/${job}/${action}`, "POST");
            report("", "action");
          } catch (failure) {
            report(`That did not work: ${failure.message}`, "action");
            error.scrollIntoView({ block: "nearest" });
          }
          refresh();
        });

        document.querySelector("form")?.addEventListener("submit", (event) => {
          event.preventDefault();
          const { user, password } = event.target.elements;
          const bytes = new TextEncoder().encode(`${user.value}:${password.value}`);
          headers.Authorization = "Basic " + btoa(String.fromCharCode(...bytes));
          event.target.reset();
          refresh();
        });

        // A kiosk has no Back button of its own.
        document.querySelector("nav a").addEventListener("click", (event) => {
          if (!document.referrer || history.length < 2) return;
          event.preventDefault();
          history.back();
        });

        // The next person must not get this one's changes by going back.
        addEventListener("pageshow", (event) => event.persisted && location.reload());

        localizeTimes();
        (async () => {
          while (true) {
            await new Promise((resolve) => setTimeout(resolve, 1500));
            if (!document.hidden) await refresh();
          }
        })();
        """
}
