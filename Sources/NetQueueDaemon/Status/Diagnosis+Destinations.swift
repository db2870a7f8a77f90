import FoundationEssentials
import NetQueueCore
import NetQueueJobs
import NetQueueWire

// Servers that are out of reach, struggling, paused or no longer configured.
extension Diagnosis {
    var destinationProblems: [Finding] {
        let byState = DestinationState.allCases.filter { $0 != .online }.flatMap { state in
            state == .paused && snapshot.activity.restraints.pausesAll
                ? [allPaused] : capped(survey.places.filter { $0.flow.state == state }, finding)
        }
        return capped(survey.orphans.sorted { $0.key < $1.key }, unknownUpstream) + byState
    }

    var retryingProblems: [Finding] {
        capped(survey.places.filter { $0.flow.state == .online && !$0.retrying.isEmpty }, retrying)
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
                    "If the server has really moved, retry its jobs with --url. Otherwise sign in to the network in a browser, then",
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

    private func unknownUpstream(_ name: String, _ count: Int) -> Finding {
        var finding = Finding(
            "unknown_upstream", "The upstream \(name) is no longer configured, and has \(count.counting("job")).",
            "Put it back in \(configurationFile) and reload, or retry them with --url and another upstream's name. "
                + "To see them", "netqueue list --state waiting,held --destination \(name.shellWord)")
        (finding.destination, finding.jobs) = (name, count)
        return finding
    }
}
