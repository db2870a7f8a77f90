import FoundationEssentials
import NetQueueCore
import NetQueueJobs
import NetQueueWire

// Servers that are out of reach, struggling, paused or no longer configured.
extension Diagnosis {
    var destinationProblems: [Finding] {
        let byState = DestinationState.allCases.filter { $0 != .online }.flatMap { state in
            state == .paused && snapshot.activity.pauseState.pausesAll
                ? [allPaused] : capped(survey.places.filter { $0.flow.state == state }, finding)
        }
        return capped(survey.orphans.sorted { $0.key < $1.key }, unknownUpstream) + byState
            + capped(silentUpstreams, silent)
    }

    var retryingProblems: [Finding] {
        capped(survey.places.filter { $0.flow.state == .online && !$0.retrying.isEmpty }, retrying)
            + capped(snapshot.activity.slowAttempts, slow)
    }

    private var allPaused: Finding {
        var finding = Finding("paused", "All destinations are paused by an operator.", "To carry on", "netqueue resume")
        finding.jobs = survey.counts.waiting
        return finding
    }

    private func finding(_ place: Survey.Place) -> Finding {
        let (name, origin) = (place.destination.description, place.destination.origin.description.shellWord)
        let cause = place.flow.cause ?? "no more is known"
        let state = place.flow.state.rawValue
        let group = place.destination.group.map { " --group \($0.shellWord)" } ?? ""
        let list = "netqueue list --state waiting --destination \(origin)\(group)"
        var finding =
            switch place.flow.state {
            case .offline where place.flow.errorCause == .clientCertificate,
                .untrusted where place.flow.errorCause == .clientCertificate:
                Finding(
                    state, "\(name) does not let this machine in: \(cause).",
                    "Its jobs wait. Set client_cert and client_key in \(configurationFile) to a certificate that it "
                        + "accepts and that has not expired, and reload. Then", "netqueue flush")
            case .offline where place.flow.errorCause == .proxy:
                Finding(
                    state, "\(name) cannot be reached through the proxy: \(cause).",
                    "Its jobs wait. Check the proxy, and the address and login that proxy in \(configurationFile) or "
                        + "the daemon's https_proxy and http_proxy give for it. To try now", "netqueue flush")
            case .offline:
                Finding(
                    state, "\(name) is offline: \(cause).",
                    "Its jobs wait, and go by themselves when it is back. Check the network and the server; to try now",
                    "netqueue flush")
            case .untrusted:
                Finding(
                    state, "\(name) is untrusted: \(cause).",
                    "Check this machine's clock, and whether the network wants a sign-in. For a private certificate, "
                        + "set ca_file in \(configurationFile) and reload. Then", "netqueue flush")
            case .portal:
                Finding(
                    state, "\(name) seems to be behind a captive portal: \(cause).",
                    "If the server has really moved, retry its jobs with --url. If the redirect is its own, say what "
                        + "it means with an answer rule. Otherwise sign in to the network in a browser, then",
                    "netqueue flush")
            case .throttled:
                Finding(
                    state, "\(name) is throttled: \(cause).",
                    "Its jobs go when the wait is over. If this is common, set a rate in \(configurationFile). To see them",
                    list)
            case .failing:
                Finding(
                    state, "\(name) is failing: \(cause).",
                    "Its jobs are retried one at a time. When the server is mended, to try now", "netqueue flush")
            case .paused where snapshot.activity.pauseState.pausedByRule.contains(place.destination):
                Finding(
                    state, "\(name) is paused by an answer rule.",
                    "See what it answered with netqueue list and show. To carry on", "netqueue resume \(origin)\(group)"
                )
            case .paused, .online:
                Finding(
                    state, "\(name) is paused by an operator.", "To carry on",
                    "netqueue resume \(origin)\(group)")
            }
        (finding.destination, finding.since, finding.jobs) =
            (place.destination.origin.description, place.flow.since.map(clock.date), place.waiting + place.running)
        return finding
    }

    private func retrying(_ place: Survey.Place) -> Finding {
        let count = place.retrying.values.reduce(0, +)
        let statuses = place.retrying.keys.sorted().map { $0 == 0 ? "no response" : String($0) }.joined(separator: ", ")
        var finding = Finding(
            "retrying",
            "\(count.counting("job")) for \(place.destination) will be tried again, after getting \(statuses).",
            "Any lanes wait meanwhile. When the server is mended, to try now", "netqueue flush")
        (finding.destination, finding.jobs) = (place.destination.origin.description, count)
        return finding
    }

    private func silent(_ silent: (upstream: Upstream, since: QueueTime)) -> Finding {
        let origin = silent.upstream.url.origin
        var finding = Finding(
            "silent", "\(origin) does not answer, so the gateway for \(silent.upstream.name) queues writes untried.",
            "Check the link and the server. A write whose caller gave up before this was known may be lost; "
                + "queue_after in \(configurationFile) prevents that. To see what is queued",
            "netqueue list --state waiting --destination \(silent.upstream.name.shellWord)")
        finding.destination = origin.description
        finding.since = clock.date(of: silent.since)
        return finding
    }

    private func slow(_ attempt: QueueSnapshot.SlowAttempt) -> Finding {
        let duration = (clock.now - attempt.startedAt).roughText
        var finding = Finding(
            "slow",
            "Job \(attempt.job) has been running for \(duration), and \(attempt.destination) has not answered in full.",
            "Its lane waits meanwhile. It is cut off after timeout without progress. To see it",
            "netqueue show \(attempt.job)")
        finding.destination = attempt.destination.origin.description
        finding.since = clock.date(of: attempt.startedAt)
        finding.jobs = 1
        return finding
    }

    private func unknownUpstream(_ name: String, _ count: Int) -> Finding {
        var finding = Finding(
            "unknown_upstream", "The upstream \(name) is no longer configured, and has \(count.counting("job")).",
            "Put it back in \(configurationFile) and reload, or retry them with --url and another upstream's name. "
                + "To see them", "netqueue list --state waiting,held --destination \(name.shellWord)")
        (finding.destination, finding.jobs) = (name, count)
        return finding
    }
}
