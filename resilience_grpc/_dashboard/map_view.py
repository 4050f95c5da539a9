"""The map of services as the JSON that the page draws."""

from .figures import Condition, Figures
from .service_map import Role, Service, reach_of
from .views import Json, summary

MAX_SERVICES = 150
_MAX_EDGES = 1500
_MAX_ORIGINS = 20


def map_view(services: list[Service]) -> Json:
    shown = services[:MAX_SERVICES]
    is_shown = set(shown)
    edges = [
        {"from": caller.name, "to": callee.name, "condition": calls.condition.group, "rate": calls.rate}
        for callee in shown
        for caller, calls in callee.callers.items()
        if caller in is_shown and caller is not callee
    ]
    origins = [each for each in shown[:_MAX_ORIGINS] if each.role is Role.ORIGIN]
    origins.sort(key=lambda each: (-len(reach_of(each)), each.condition is Condition.SLOW, each.name))
    return {
        "total": len(services),
        "services": [_service(each) for each in shown],
        "edges": edges[:_MAX_EDGES],
        "origins": [_origin(each) for each in origins],
    }


def _service(service: Service) -> Json:
    # One that is not watched, or is not being called, is measured by its callers or by its own calls.
    measured = [service.served] if service.served.rate else (service.callers or service.callees).values()
    return {
        "name": service.name,
        "role": service.role.name.lower(),
        "condition": service.condition.group,
        "live": service.live,
        "lost": service.lost,
        "rate": sum(calls.rate for calls in measured),
    }


def _origin(service: Service) -> Json:
    hurt, served = service.hurt_callers, service.served
    sent = [part for caller in hurt for part in service.callers[caller].parts]
    return {
        "name": service.name,
        "live": service.live,
        "lost": service.lost,
        "callers": sorted(each.name for each in hurt),
        "unhurt_callers": len(service.callers) - len(hurt),
        "beyond": sorted(each.name for each in reach_of(service).difference(hurt)),
        "seen_by_callers": _evidence(sent),
        "seen_by_itself": _evidence(served.parts),
        "is_held": any(breaker.held_by == "operator" for part in sent for breaker in part.breakers),
        "has_faults": any(part.counts.faults for part in (*sent, *served.parts)),
    }


def _evidence(parts: list[Figures]) -> Json | None:
    """The calls of the methods that are in trouble, or of all if none is."""
    chosen = [part for part in parts if part.condition.is_trouble] or parts
    if not chosen:
        return None
    worst = min(chosen, key=lambda part: part.condition)
    total = summary(Figures([method for part in chosen for method in part.methods]))
    return total | {"condition": worst.condition.group, "slow": total["slow"] or summary(worst)["slow"]}
