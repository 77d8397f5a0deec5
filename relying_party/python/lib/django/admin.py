"""Lets an operator remove a lost key. Only its owner can add one."""

from django.contrib import admin
from django.http import HttpRequest

from .models import Key


@admin.register(Key)
class KeyAdmin(admin.ModelAdmin):
    list_display = readonly_fields = ("id", "user", "added", "last_used")

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False
